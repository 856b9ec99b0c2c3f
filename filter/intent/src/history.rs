//! Bounds how much of a conversation is read.

use signalbox_protocol::history::{History, Turn};

/// The most earlier turns that are read for any purpose.
pub const MAX_TURNS: usize = 24;

/// The user's recent turns, newest first.
pub fn user_turns(history: &dyn History) -> impl Iterator<Item = Turn<'_>> {
    recent_turns(history).filter(|turn| turn.from_user)
}

/// The assistant's newest turn, if it is a recent one.
pub fn last_answer(history: &dyn History) -> Option<Turn<'_>> {
    recent_turns(history).find(|turn| !turn.from_user)
}

fn recent_turns(history: &dyn History) -> impl Iterator<Item = Turn<'_>> {
    (0..MAX_TURNS).map_while(|back| history.turn(back))
}
