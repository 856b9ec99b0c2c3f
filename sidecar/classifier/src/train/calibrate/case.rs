//! The input to calibration.

use signalbox_intent::ranking::Candidate;

/// One tier's shortlist for one sample.
pub struct Case<'a> {
    /// The true intent, or none for a background text.
    pub truth: Option<usize>,
    /// Whether the model was trained on the sample.
    pub was_seen: bool,
    pub candidates: &'a [Candidate],
}

impl Case<'_> {
    /// The true intent's place on the shortlist.
    pub fn true_rank(&self) -> Option<usize> {
        let truth = self.truth?;
        let mut candidates = self.candidates.iter();
        candidates.position(|candidate| candidate.intent == truth)
    }
}
