//! Fits a conversation to a model's window by giving up its least valuable parts first: low-ranked
//! passages, the bulk of old tool results, the oldest turns, and the oldest tool steps of the
//! newest turn.

mod cut;
mod groups;

use std::cell::OnceCell;

use signalbox_protocol::policy::{Overflow, Window};

use self::cut::{Loss, stable_cut};
use self::groups::Groups;
use crate::tokens::{Meter, Reading, sum};
use signalbox_wire::conversation::{Message, Results, Role};

/// It never varies, so that it does not cool a model server's prefix cache.
const NOTICE: &str = "Earlier parts of this conversation were cut to fit the context window.";

/// What must stay does not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TooLong {
    pub input: usize,
    pub reply: usize,
    pub window: usize,
}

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

/// A conversation and what a route adds to it.
pub(crate) struct Fitter<'c, 'a> {
    meter: Meter<'c, 'a>,
    prompt: Option<&'c str>,
    /// The text of each passage, best first. The first includes all that surrounds them.
    passages: &'c [String],
    /// Each message's count when whole. Even a remembered count costs a hash of the message.
    counts: Vec<OnceCell<usize>>,
}

impl<'c, 'a> Fitter<'c, 'a> {
    pub fn new(meter: Meter<'c, 'a>, prompt: Option<&'c str>, passages: &'c [String]) -> Self {
        Self {
            meter,
            prompt,
            passages,
            counts: vec![OnceCell::new(); meter.conversation.messages.len()],
        }
    }

    pub fn untouched(&self) -> Cuts {
        Cuts {
            system_text: self.prompt.map(str::to_owned),
            passages: self.passages.len(),
            ..Cuts::default()
        }
    }

    pub fn fit(&self, window: Window, overflow: Overflow) -> Result<Cuts, TooLong> {
        let asked = self.meter.conversation.max_reply_tokens;
        // A client that sets no limit gets the upstream's reserve where trimming can free it, but
        // never an error.
        let most = window.size.saturating_sub(asked.unwrap_or(1));
        let budget = match (asked, overflow) {
            (None, Overflow::Trim) => window.size.saturating_sub(window.reply_reserve).min(most),
            _ => most,
        };
        let added_bytes = sum(self
            .passages
            .iter()
            .map(|text| text.len().saturating_add(3))
            .chain(self.prompt.map(str::len)));
        if self
            .meter
            .upper_bound(added_bytes)
            .is_some_and(|bound| bound <= budget)
        {
            return Ok(self.untouched());
        }
        let too_long = |input| TooLong {
            input,
            reply: asked.unwrap_or(1),
            window: window.size,
        };
        let spare = self.spare_when_whole(budget);
        let whole = spare.map(|spare| Cuts {
            passages: self.passages_within(spare),
            ..self.untouched()
        });
        if overflow == Overflow::Reject {
            return whole.ok_or_else(|| too_long(self.whole_count()));
        }
        // The best passage is what the route is for, so it outlasts the history.
        let whole = match (whole, self.passages.first()) {
            (Some(cuts), best) if cuts.passages > 0 || best.is_none() => return Ok(cuts),
            (whole, best) => {
                match best.map(|best| self.trim(budget.saturating_sub(self.meter.spliced(best)))) {
                    Some(Ok(cuts)) => {
                        return Ok(Cuts {
                            passages: 1,
                            ..cuts
                        });
                    }
                    _ => whole,
                }
            }
        };
        whole
            .map_or_else(|| self.trim(budget), Ok)
            .or_else(|least| match least {
                _ if least > most => Err(too_long(least)),
                _ if self.spare_when_whole(least).is_some() => Ok(Cuts {
                    passages: 0,
                    ..self.untouched()
                }),
                _ => self.trim(least).map_err(too_long),
            })
    }

    fn messages(&self) -> &[Message<'a>] {
        &self.meter.conversation.messages
    }

    fn cost(&self, position: usize, results: Results) -> usize {
        let Some((message, whole)) = self.messages().get(position).zip(self.counts.get(position))
        else {
            return 0;
        };
        if results == Results::Shortened && self.meter.conversation.has_long_result(message) {
            self.meter.read(message, Reading::ShortenedMessage).tokens
        } else {
            *whole.get_or_init(|| self.meter.read(message, Reading::Message).tokens)
        }
    }

    fn whole_count(&self) -> usize {
        let messages =
            (0..self.messages().len()).map(|position| self.cost(position, Results::Whole));
        sum(messages).saturating_add(self.meter.surroundings(self.prompt).tokens)
    }

    /// What is left of `budget` with nothing cut. Counting starts at the newest message and stops
    /// once it is spent.
    fn spare_when_whole(&self, budget: usize) -> Option<usize> {
        let room = budget.checked_sub(self.meter.surroundings(self.prompt).tokens)?;
        (0..self.messages().len())
            .rev()
            .try_fold(room, |room, position| {
                room.checked_sub(self.cost(position, Results::Whole))
            })
    }

    fn passages_within(&self, spare: usize) -> usize {
        let fitting = self.passages.iter().scan(spare, |spare, passage| {
            *spare = spare.checked_sub(self.meter.spliced(passage))?;
            Some(())
        });
        fitting.count()
    }

    /// Cuts a conversation that is over `budget`, with no passages. The error is the least that it
    /// can be cut to.
    fn trim(&self, budget: usize) -> Result<Cuts, usize> {
        let conversation = self.meter.conversation;
        let groups = Groups::of(conversation);
        let system_text = self.prompt.map_or_else(
            || NOTICE.to_owned(),
            |prompt| format!("{prompt}\n\n{NOTICE}"),
        );
        let leanest = |position: usize| {
            if position < groups.newest_step {
                Results::Shortened
            } else {
                Results::Whole
            }
        };
        let lean_cost = |position: usize| self.cost(position, leanest(position));
        let shortenable = |position: &usize| {
            *position < groups.newest_step
                && self
                    .messages()
                    .get(*position)
                    .is_some_and(|m| conversation.has_long_result(m))
        };

        let is_system = |position: &&usize| {
            self.messages()
                .get(**position)
                .is_some_and(|m| m.role == Role::System)
        };
        let preamble = sum(groups
            .kept
            .iter()
            .filter(is_system)
            .map(|&position| lean_cost(position)))
        .saturating_add(self.meter.surroundings(Some(&system_text)).tokens);
        let least = sum(groups
            .kept
            .iter()
            .filter(|p| !is_system(p))
            .map(|&p| lean_cost(p)))
        .saturating_add(preamble);
        let Some(room) = budget.checked_sub(least) else {
            // With little to cut, the notice costs more than cutting saves.
            return Err(if self.spare_when_whole(least).is_some() {
                self.whole_count()
            } else {
                least
            });
        };
        // It depends on nothing that changes from turn to turn.
        let history_budget = budget.saturating_sub(preamble);

        let offset = |position: usize| self.offset(position);
        let drops: Vec<Loss> = groups
            .droppable
            .iter()
            .map(|group| Loss {
                offset: offset(group.range.start),
                kind: group.kind,
            })
            .collect();
        let members = |group: usize| groups.members(group, self.messages());
        let (dropped_groups, spare) = stable_cut(
            &drops,
            |group| sum(members(group).map(lean_cost)),
            room,
            history_budget,
        );
        let dropped: Vec<usize> = (0..dropped_groups).flat_map(members).collect();

        let mut shortened: Vec<usize> = (0..self.messages().len())
            .filter(shortenable)
            .filter(|position| dropped.binary_search(position).is_err())
            .collect();
        if dropped.is_empty() {
            let losses: Vec<Loss> = shortened
                .iter()
                .map(|&position| Loss {
                    offset: offset(position),
                    kind: 0,
                })
                .collect();
            let saving = |loss: usize| {
                shortened.get(loss).map_or(0, |&position| {
                    self.cost(position, Results::Whole)
                        .saturating_sub(lean_cost(position))
                })
            };
            let (count, _) = stable_cut(&losses, saving, spare, history_budget);
            shortened.truncate(count);
        }
        let saved_tokens = self.rough_saving(&dropped, &shortened);
        Ok(Cuts {
            system_text: Some(system_text),
            passages: 0,
            shortened,
            dropped,
            saved_tokens,
        })
    }

    /// Measured from the first message, so that other fields of the body cannot move a cut.
    fn offset(&self, position: usize) -> usize {
        let start = |position: usize| {
            self.messages()
                .get(position)
                .map_or(0, |message| message.node.span().start)
        };
        start(position).saturating_sub(start(0))
    }

    /// Scales the lost bytes by the tokens a byte of the last message lost, which trimming has
    /// counted anyway.
    fn rough_saving(&self, dropped: &[usize], shortened: &[usize]) -> usize {
        let bytes = |position: &usize| {
            self.messages()
                .get(*position)
                .map_or(0, |message| message.node.span().len())
        };
        let Some(sample) = dropped.last().or(shortened.last()) else {
            return 0;
        };
        let lost_bytes = sum(dropped.iter().chain(shortened).map(bytes));
        (lost_bytes as f64 * self.cost(*sample, Results::Whole) as f64
            / bytes(sample).max(1) as f64) as usize
    }
}
