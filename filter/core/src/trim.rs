//! Fits a conversation to a model's window by giving up its least valuable parts first: low-ranked
//! passages, the bulk of old tool results, the oldest turns, and the oldest tool steps of the
//! newest turn.

mod cut;
mod groups;
mod history;

use signalbox_protocol::policy::{Overflow, Window};

pub(crate) use self::history::Cuts;
use self::history::History;
use crate::tokens::{Meter, sum};

/// In the bound that needs no tokenizing, this allows for the tokens at a passage's two ends.
const PASSAGE_SLACK_BYTES: usize = 3;

/// What must stay does not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TooLong {
    pub input: usize,
    pub reply: usize,
    pub window: usize,
}

/// A conversation and what a route adds to it.
pub(crate) struct Trimmer<'c, 'a> {
    meter: Meter<'c, 'a>,
    history: History<'c, 'a>,
    prompt: Option<&'c str>,
    /// The text of each passage, best first. The first includes all that surrounds them.
    passages: &'c [String],
}

impl<'c, 'a> Trimmer<'c, 'a> {
    pub fn new(meter: Meter<'c, 'a>, prompt: Option<&'c str>, passages: &'c [String]) -> Self {
        Self {
            meter,
            history: History::new(meter, prompt),
            prompt,
            passages,
        }
    }

    /// Gives up nothing.
    pub fn untouched(&self) -> Cuts {
        self.whole_history(self.passages.len())
    }

    pub fn fit(&self, window: Window, overflow: Overflow) -> Result<Cuts, TooLong> {
        let reply_limit = self.meter.conversation.max_reply_tokens;
        let reply = reply_limit.unwrap_or(1);
        let max_input = window.size.saturating_sub(reply);
        // A client that sets no limit gets the upstream's reserve where trimming can free it, but
        // never an error.
        let budget = if reply_limit.is_none() && overflow == Overflow::Trim {
            max_input.min(window.size.saturating_sub(window.reply_reserve))
        } else {
            max_input
        };
        if self.surely_fits(budget) {
            return Ok(self.untouched());
        }
        let cuts = match overflow {
            Overflow::Reject => self
                .trim_passages(budget)
                .ok_or_else(|| self.history.whole_count()),
            Overflow::Trim => self
                .trim(budget)
                .or_else(|least| self.trim_into_reserve(least, max_input)),
        };
        cuts.map_err(|input| TooLong {
            input,
            reply,
            window: window.size,
        })
    }

    /// Whether everything fits `budget`, as far as can be told without tokenizing.
    fn surely_fits(&self, budget: usize) -> bool {
        let passages = self.passages.iter();
        let passage_bytes =
            sum(passages.map(|text| text.len().saturating_add(PASSAGE_SLACK_BYTES)));
        let added_bytes = passage_bytes.saturating_add(self.prompt.map_or_default(str::len));
        let bound = self.meter.upper_bound(added_bytes);
        bound.is_some_and(|bound| bound <= budget)
    }

    /// The error is the least that the conversation can be cut to.
    fn trim(&self, budget: usize) -> Result<Cuts, usize> {
        let whole = self.trim_passages(budget);
        // The best passage is what the route is for, so it outlasts the history.
        if whole.as_ref().is_none_or(|cuts| cuts.passages == 0)
            && let Some(best) = self.passages.first()
        {
            let history_budget = budget.saturating_sub(self.meter.spliced(best));
            if let Ok(mut cuts) = self.history.trim(history_budget) {
                cuts.passages = 1;
                return Ok(cuts);
            }
        }
        match whole {
            Some(cuts) => Ok(cuts),
            None => self.history.trim(budget),
        }
    }

    /// Keeps the whole history and the passages that fit beside it. `None` if it does not fit
    /// alone.
    fn trim_passages(&self, budget: usize) -> Option<Cuts> {
        let mut spare = self.history.spare_when_whole(budget)?;
        for (kept, passage) in self.passages.iter().enumerate() {
            match spare.checked_sub(self.meter.spliced(passage)) {
                Some(left) => spare = left,
                None => return Some(self.whole_history(kept)),
            }
        }
        Some(self.untouched())
    }

    /// Cuts to the `least` that is possible, when that leaves less than the reply's reserve.
    fn trim_into_reserve(&self, least: usize, max_input: usize) -> Result<Cuts, usize> {
        if least > max_input {
            return Err(least);
        }
        if self.history.spare_when_whole(least).is_some() {
            return Ok(self.whole_history(0));
        }
        self.history.trim(least)
    }

    fn whole_history(&self, passages: usize) -> Cuts {
        Cuts {
            system_text: self.prompt.map(str::to_owned),
            passages,
            ..Cuts::default()
        }
    }
}
