//! The earlier turns of a conversation, as the classifier reads them.

use std::borrow::Cow;

/// The conversation before the newest user message.
pub trait History {
    /// The turn `back` places before the newest user message, where 0 is the one just before it.
    fn turn(&self, back: usize) -> Option<Turn<'_>>;
}

/// One earlier message, from the user or the assistant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Turn<'a> {
    /// Whether the user wrote it.
    pub from_user: bool,
    /// Its text.
    pub text: Cow<'a, str>,
}

/// Turns in the order in which they were said.
impl History for Vec<Turn<'_>> {
    fn turn(&self, back: usize) -> Option<Turn<'_>> {
        self.iter().nth_back(back).map(|turn| Turn {
            from_user: turn.from_user,
            text: Cow::Borrowed(&turn.text),
        })
    }
}
