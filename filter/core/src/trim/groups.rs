//! Divides a conversation into what must stay and runs of messages that can go without leaving it
//! invalid.

use std::collections::HashMap;
use std::ops::Range;

use signalbox_wire::conversation::{Conversation, Message, Piece, Role};

use super::cut::LossKind;

/// Messages that go together: a whole turn, or one step of calls and results.
pub(super) struct Group {
    pub range: Range<usize>,
    pub kind: LossKind,
}

pub(super) struct Groups {
    /// Oldest first. System messages inside a group stay when it goes.
    pub droppable: Vec<Group>,
    /// Positions of the messages that always stay.
    pub kept: Vec<usize>,
    /// Where the step that the model must now answer begins. Results before it are old.
    pub newest_step: usize,
}

impl Groups {
    pub fn of(conversation: &Conversation<'_>) -> Self {
        let messages = &conversation.messages;
        let starts = step_starts(conversation);
        let newest_turn = starts
            .iter()
            .copied()
            .rfind(|&start| is_user(messages, start))
            .unwrap_or(0);
        let newest_step = starts.last().copied().unwrap_or(0);
        let newest_user = conversation.newest_user().unwrap_or(0);

        // Old turns go whole, so that what remains starts with the user.
        let mut cuts: Vec<usize> = starts
            .into_iter()
            .filter(|&start| start >= newest_turn || is_user(messages, start))
            .collect();
        if cuts.first() != Some(&0) {
            cuts.insert(0, 0);
        }
        let ends = cuts.iter().copied().skip(1).chain([messages.len()]);
        let mut groups = Self {
            droppable: Vec::new(),
            kept: Vec::new(),
            newest_step,
        };
        let must_stay = [newest_turn, newest_user, newest_step];
        for (&start, end) in cuts.iter().zip(ends) {
            let range = start..end;
            if must_stay.iter().any(|position| range.contains(position)) {
                groups.kept.extend(range);
                continue;
            }
            let system = (start..end).filter(|&position| is_system(messages, position));
            groups.kept.extend(system);
            let kind = if start < newest_turn {
                LossKind::OldTurn
            } else {
                LossKind::StepOfNewestTurn
            };
            groups.droppable.push(Group { range, kind });
        }
        groups
    }

    /// The positions that go when the `group`th droppable group does.
    pub fn members(&self, group: usize, messages: &[Message<'_>]) -> impl Iterator<Item = usize> {
        let range = self
            .droppable
            .get(group)
            .map(|group| group.range.clone())
            .unwrap_or_default();
        range.filter(|&position| !is_system(messages, position))
    }
}

fn is_user(messages: &[Message<'_>], position: usize) -> bool {
    messages
        .get(position)
        .is_some_and(|message| message.role == Role::User)
}

pub(super) fn is_system(messages: &[Message<'_>], position: usize) -> bool {
    messages
        .get(position)
        .is_some_and(|message| message.role == Role::System)
}

/// The positions before which a cut separates no call from its result: a user message, or the
/// model's next move.
fn step_starts(conversation: &Conversation<'_>) -> Vec<usize> {
    let mut callers = HashMap::new();
    let mut starts = Vec::new();
    let mut previous = None;
    for (position, message) in conversation.messages.iter().enumerate() {
        let follows_other = previous.is_some_and(|role| role != Role::Assistant);
        if message.role == Role::User || (message.role == Role::Assistant && follows_other) {
            starts.push(position);
        }
        for piece in conversation.pieces(message) {
            match piece {
                Piece::Calls(id) => {
                    callers.insert(id.string(), position);
                }
                Piece::Answers(id) => {
                    let caller = callers.get(&id.string()).copied().unwrap_or(position);
                    starts.truncate(starts.partition_point(|&start| start <= caller));
                }
                _ => {}
            }
        }
        if message.role != Role::System {
            previous = Some(message.role);
        }
    }
    starts
}
