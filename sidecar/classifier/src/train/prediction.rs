//! Predictions for samples whose intent is known.

use signalbox_intent::ranking::Candidate;
use signalbox_protocol::understand::parts::ByScript;

/// What both tiers made of one sample.
pub struct Prediction {
    /// The sample's position in the data set.
    pub sample: usize,
    /// The true intent, or none for a background text.
    pub intent: Option<usize>,
    pub chinese: bool,
    /// Whether the model was trained on the text. Most predictions are for texts that it was not.
    pub was_seen: bool,
    pub filter: Vec<Candidate>,
    pub encoder: Option<Vec<Candidate>>,
}

/// Makes a value for each script from that script's predictions, or from the other's if it has no
/// examples. `make` is told whether to use the Chinese ones.
pub fn by_script<T>(predictions: &[Prediction], make: impl Fn(bool) -> T) -> ByScript<T> {
    ByScript::from_fn(|chinese| {
        let has_examples = predictions
            .iter()
            .any(|prediction| prediction.chinese == chinese && prediction.intent.is_some());
        make(if has_examples { chinese } else { !chinese })
    })
}
