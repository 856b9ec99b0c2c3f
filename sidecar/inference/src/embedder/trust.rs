//! How far a search can rely on an embedder's vectors.

use signalbox_search::{Probe, dot, latin_share};

use super::Embedder;
use crate::error::Result;

/// No question here has anything to do with any statement.
const QUESTIONS: [&str; 3] = [
    "How long should bread dough rise?",
    "Who won the cup final?",
    "Why does my build fail to link?",
];
const STATEMENTS: [&str; 3] = [
    "The glacier retreated by two kilometres during the last century.",
    "Tenants must give written notice one month before they leave.",
    "Her second symphony was first performed in the spring.",
];
/// Scores are divided by the baseline's distance from 1, which must not reach zero.
const MAX_BASELINE: f32 = 0.95;

/// A few Latin names in a Chinese sentence do not make its vector mean anything. So trust starts at
/// this readable share of a text, and is full once the share is [`TRUST_RAMP`] higher.
const MIN_READABLE_SHARE: f32 = 0.7;
const TRUST_RAMP: f32 = 0.25;

impl Embedder {
    /// How much of `text` is in a script that the model reads, from 0 to 1.
    pub fn understands(&self, text: &str) -> f32 {
        if self.multilingual {
            1.0
        } else {
            latin_share(text)
        }
    }

    /// The cosine of unrelated texts: near 0 for MiniLM, near 0.7 for E5. It is measured once.
    pub fn baseline(&self) -> Result<f32> {
        if let Some(&baseline) = self.baseline.get() {
            return Ok(baseline);
        }
        let measured = self.measure_baseline()?;
        Ok(*self.baseline.get_or_init(|| measured))
    }

    fn measure_baseline(&self) -> Result<f32> {
        let questions = self.embed_each(&self.profile.query_prefix, &QUESTIONS)?;
        let statements = self.embed_each(&self.profile.document_prefix, &STATEMENTS)?;
        let mut sum = 0.0;
        for question in &questions {
            for statement in &statements {
                sum += dot(question, statement);
            }
        }
        let pairs = (questions.len() * statements.len()) as f32;
        Ok((sum / pairs).clamp(0.0, MAX_BASELINE))
    }

    fn embed_each(&self, prefix: &str, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        texts
            .iter()
            .map(|text| self.embed_one(prefix, text))
            .collect()
    }

    /// A search for `text`, whose `vector` came from this model. It says how far that vector can be
    /// trusted.
    pub fn probe<'a>(&self, text: &'a str, vector: &'a [f32], k: usize) -> Result<Probe<'a>> {
        let probe = Probe::new(text, vector, k);
        let readable = self.understands(probe.text);
        Ok(Probe {
            understood: ((readable - MIN_READABLE_SHARE) / TRUST_RAMP).clamp(0.0, 1.0),
            baseline: self.baseline()?,
            ..probe
        })
    }
}
