//! Counts a conversation's messages, and chooses which of them to shorten or drop.

use std::cell::OnceCell;
use std::ops::Range;

use signalbox_wire::conversation::Message;

use super::cut::{Loss, LossKind, stable_cut};
use super::groups::{Groups, is_system};
use crate::tokens::{Meter, Reading, sum};

/// It never varies, so that it does not cool a model server's prefix cache.
const NOTICE: &str = "Earlier parts of this conversation were cut to fit the context window.";

/// What to give up, and what to tell the model.
#[derive(Debug, Default)]
pub(crate) struct Cuts {
    /// The route's prompt and the notice of a cut, whichever apply.
    pub system_text: Option<String>,
    /// How many of the best passages are sent.
    pub passages: usize,
    /// Positions of messages whose tool results are shortened, ascending.
    pub shortened: Vec<usize>,
    /// Positions of messages that are dropped, ascending.
    pub dropped: Vec<usize>,
    /// Roughly how many tokens shortening and dropping save.
    pub saved_tokens: usize,
}

/// A conversation with the route's prompt, and without passages.
pub(super) struct History<'c, 'a> {
    meter: Meter<'c, 'a>,
    prompt: Option<&'c str>,
    /// Each message's count when whole. Even a remembered count costs a hash of the message.
    counts: Vec<OnceCell<usize>>,
}

impl<'c, 'a> History<'c, 'a> {
    pub fn new(meter: Meter<'c, 'a>, prompt: Option<&'c str>) -> Self {
        Self {
            meter,
            prompt,
            counts: vec![OnceCell::new(); meter.conversation.messages.len()],
        }
    }

    /// The tokens with nothing cut.
    pub fn whole_count(&self) -> usize {
        let messages = sum(self.positions().map(|position| self.whole_cost(position)));
        messages.saturating_add(self.meter.overhead(self.prompt).tokens)
    }

    /// What is left of `budget` with nothing cut. Counting starts at the newest message and stops
    /// once it is spent.
    pub fn spare_when_whole(&self, budget: usize) -> Option<usize> {
        let mut spare = budget.checked_sub(self.meter.overhead(self.prompt).tokens)?;
        for position in self.positions().rev() {
            spare = spare.checked_sub(self.whole_cost(position))?;
        }
        Some(spare)
    }

    /// Cuts a conversation that is over `budget`. The error is the least that it can be cut to.
    pub fn trim(&self, budget: usize) -> Result<Cuts, usize> {
        let groups = Groups::of(self.meter.conversation);
        let system_text = match self.prompt {
            Some(prompt) => format!("{prompt}\n\n{NOTICE}"),
            None => NOTICE.to_owned(),
        };

        let mut preamble = self.meter.overhead(Some(&system_text)).tokens;
        let mut kept_turns: usize = 0;
        for &position in &groups.kept {
            let cost = self.least_cost(position, &groups);
            if is_system(self.messages(), position) {
                preamble = preamble.saturating_add(cost);
            } else {
                kept_turns = kept_turns.saturating_add(cost);
            }
        }
        let least = preamble.saturating_add(kept_turns);
        let Some(room) = budget.checked_sub(least) else {
            // With little to cut, the notice costs more than cutting saves.
            return match self.spare_when_whole(least) {
                Some(_) => Err(self.whole_count()),
                None => Err(least),
            };
        };
        // It depends on nothing that changes from turn to turn.
        let grid_budget = budget.saturating_sub(preamble);

        let (dropped, spare) = self.choose_dropped(&groups, room, grid_budget);
        let mut shortened: Vec<usize> = self
            .positions()
            .filter(|&position| self.can_shorten(position, &groups))
            .filter(|position| dropped.binary_search(position).is_err())
            .collect();
        // Results are shortened before anything is dropped, so some stay whole only if nothing is.
        if dropped.is_empty() {
            shortened.truncate(self.count_to_shorten(&shortened, &groups, spare, grid_budget));
        }
        Ok(Cuts {
            system_text: Some(system_text),
            passages: 0,
            saved_tokens: self.rough_saving(&dropped, &shortened),
            shortened,
            dropped,
        })
    }

    /// The positions to drop so that the other droppable messages fit `room`, and the room left.
    fn choose_dropped(&self, groups: &Groups, room: usize, budget: usize) -> (Vec<usize>, usize) {
        let losses: Vec<Loss> = groups
            .droppable
            .iter()
            .map(|group| self.loss(group.range.start, group.kind))
            .collect();
        let cut = stable_cut(&losses, room, budget, |group| {
            let members = groups.members(group, self.messages());
            sum(members.map(|position| self.least_cost(position, groups)))
        });
        let dropped = (0..cut.taken).flat_map(|group| groups.members(group, self.messages()));
        (dropped.collect(), cut.spare)
    }

    /// How many of `positions`, from the oldest, to shorten so that keeping the rest fits `room`.
    fn count_to_shorten(
        &self,
        positions: &[usize],
        groups: &Groups,
        room: usize,
        budget: usize,
    ) -> usize {
        let losses: Vec<Loss> = positions
            .iter()
            .map(|&position| self.loss(position, LossKind::ToolResult))
            .collect();
        let cut = stable_cut(&losses, room, budget, |loss| {
            positions.get(loss).map_or_default(|&position| {
                let whole = self.whole_cost(position);
                whole.saturating_sub(self.least_cost(position, groups))
            })
        });
        cut.taken
    }

    /// Scales the lost bytes by the tokens a byte of the last message lost, which trimming has
    /// counted anyway.
    fn rough_saving(&self, dropped: &[usize], shortened: &[usize]) -> usize {
        let Some(&sample) = dropped.last().or(shortened.last()) else {
            return 0;
        };
        let lost = dropped.iter().chain(shortened);
        let lost_bytes = sum(lost.map(|&position| self.span(position).len()));
        let sample_bytes = self.span(sample).len().max(1);
        (lost_bytes as f64 * self.whole_cost(sample) as f64 / sample_bytes as f64) as usize
    }

    fn whole_cost(&self, position: usize) -> usize {
        let Some(message) = self.messages().get(position) else {
            return 0;
        };
        self.counts.get(position).map_or_default(|count| {
            *count.get_or_init(|| self.meter.read(message, Reading::Message).tokens)
        })
    }

    /// A message's tokens with its tool results shortened, where that is allowed.
    fn least_cost(&self, position: usize, groups: &Groups) -> usize {
        match self.messages().get(position) {
            Some(message) if self.can_shorten(position, groups) => {
                self.meter.read(message, Reading::ShortenedMessage).tokens
            }
            _ => self.whole_cost(position),
        }
    }

    fn can_shorten(&self, position: usize, groups: &Groups) -> bool {
        let message = self.messages().get(position);
        position < groups.newest_step
            && message.is_some_and(|message| self.meter.conversation.has_long_result(message))
    }

    /// Offsets are measured from the first message, so that other fields of the body cannot move a
    /// cut.
    fn loss(&self, position: usize, kind: LossKind) -> Loss {
        let offset = self.span(position).start.saturating_sub(self.span(0).start);
        Loss { offset, kind }
    }

    fn span(&self, position: usize) -> Range<usize> {
        let message = self.messages().get(position);
        message.map_or_default(|message| message.node.span())
    }

    fn positions(&self) -> Range<usize> {
        0..self.messages().len()
    }

    fn messages(&self) -> &[Message<'a>] {
        &self.meter.conversation.messages
    }
}
