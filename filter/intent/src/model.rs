//! The second tier: a model small enough to run on every request.

pub mod features;
mod layer;
pub mod matrix;
pub mod postings;

use signalbox_protocol::understand::parts::{
    ByScript, Calibration, IntentEntry, LoadError, ModelPart, Part,
};
use signalbox_protocol::understand::{Language, OTHER, Understanding};

use self::layer::Layer;
use self::matrix::Matrix;
use self::postings::Postings;
use crate::distribution::Distribution;
use crate::math::fast_max;
use crate::ranking::{Candidate, SHORTLIST_LEN, shortlist};
use crate::table::{Key, Table};
use crate::text::Span;

/// An intent whose logit is further behind cannot win. To save time, it takes the similarity of the
/// candidate before it.
const MAX_LOGIT_GAP: f32 = 4.0;

/// Word vectors distilled from the encoder, n-gram weights, and a linear layer that tract runs.
#[derive(Debug)]
pub struct Model {
    intents: Vec<IntentEntry>,
    /// Each intent's position, by its name.
    intent_positions: Table,
    /// Each word piece's row in `vectors`.
    pieces: Table,
    vectors: Matrix,
    /// A model that was trained without an encoder has none.
    head: Option<Layer>,
    prototypes: Matrix,
    postings: Postings,
    calibration: ByScript<Calibration>,
}

/// The model's output for a text, before calibration.
#[derive(Debug)]
pub struct RawScores {
    /// One for each intent.
    pub logits: Vec<f32>,
    /// The likeliest intents. Their features are the logit, the similarity to the intent's
    /// examples, and the share of the text's n-grams that are known.
    pub candidates: Vec<Candidate>,
}

impl Model {
    /// Loads the bundle's part.
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        Self::new(ModelPart::decode(bytes)?)
    }

    /// Checks a decoded part and prepares it to run.
    pub fn new(part: ModelPart) -> Result<Self, LoadError> {
        let vectors = Matrix::new(part.vectors)?;
        let head_weights = Matrix::new(part.head)?;
        let prototypes = Matrix::new(part.prototypes)?;

        let mut head = None;
        if vectors.width() > 0 && !part.intents.is_empty() {
            let shapes_agree = head_weights.rows() == part.intents.len()
                && head_weights.width() == vectors.width()
                && prototypes.width() == vectors.width();
            if !shapes_agree {
                let cause = "its matrices differ in shape";
                return Err(LoadError::Damaged(cause.to_owned()));
            }
            let layer =
                Layer::new(&head_weights).map_err(|error| LoadError::Damaged(error.to_string()))?;
            head = Some(layer);
        }

        let intents = part.intents.iter().enumerate();
        let positions = intents.map(|(position, intent)| (Key::of(&intent.name), position as u32));
        Ok(Self {
            intent_positions: Table::new(positions),
            intents: part.intents,
            pieces: Table::from_blob(part.pieces),
            vectors,
            head,
            prototypes,
            postings: Postings {
                ngrams: Table::from_blob(part.grams),
                records: part.postings,
                scale: part.posting_scale,
            },
            calibration: part.calibration,
        })
    }

    /// The calibrated probabilities of a text's intents.
    pub fn predict(&self, text: Span<'_>) -> Distribution<'_> {
        if text.words().next().is_none() {
            return Distribution::certain(OTHER);
        }
        let calibration = self.calibration.get(text.language() == Language::Zh);
        let candidates = self.score(text).candidates;
        Distribution::calibrated(&candidates, calibration, |intent| self.intent_name(intent))
    }

    /// Runs the model.
    pub fn score(&self, text: Span<'_>) -> RawScores {
        let mut head_logits = None;
        let mut direction = Vec::new();
        if let Some(head) = &self.head {
            let embedding = self.embed(text);
            head_logits = head.run(&embedding).ok();
            direction = matrix::fixed_point(&embedding);
        }
        let mut logits = head_logits.unwrap_or_else(|| vec![0.0; self.intents.len()]);
        let known_share = self.postings.add_logits(text, &mut logits);
        let candidates = self.candidates(&logits, &direction, known_share);
        RawScores { logits, candidates }
    }

    /// The sum of the text's word vectors, at unit length.
    fn embed(&self, text: Span<'_>) -> Vec<f32> {
        let mut embedding = vec![0.0; self.vectors.width()];
        features::for_each_piece(&self.pieces, text, |row, weight| {
            self.vectors.add_row(row as usize, weight, &mut embedding);
        });
        matrix::normalise(&mut embedding);
        embedding
    }

    fn candidates(&self, logits: &[f32], direction: &[i16], known_share: f32) -> Vec<Candidate> {
        let mut candidates = Vec::with_capacity(SHORTLIST_LEN);
        let mut best_logit = None;
        let mut similarity = 0.0;
        for intent in shortlist(logits) {
            let Some(&logit) = logits.get(intent) else {
                continue;
            };
            let cannot_win = *best_logit.get_or_insert(logit) - logit > MAX_LOGIT_GAP;
            if !cannot_win {
                similarity = self.similarity(intent, direction);
            }
            candidates.push(Candidate {
                intent,
                features: [logit, similarity, known_share],
            });
        }
        candidates
    }

    /// The cosine between a text and the nearest of an intent's prototypes.
    fn similarity(&self, intent: usize, direction: &[i16]) -> f32 {
        let rows = self.prototypes.rows();
        let rows_per_intent = rows.checked_div(self.intents.len()).unwrap_or(0);
        let first_row = intent.saturating_mul(rows_per_intent);
        (first_row..)
            .take(rows_per_intent)
            .map(|row| self.prototypes.dot(row, direction))
            .fold(0.0, fast_max)
    }

    /// The name of the intent at a position.
    pub fn intent_name(&self, intent: usize) -> &str {
        self.intents.get(intent).map_or(OTHER, |entry| &entry.name)
    }

    fn intent_named(&self, name: &str) -> Option<&IntentEntry> {
        let position = self.intent_positions.get(Key::of(name))?;
        self.intents.get(position as usize)
    }

    /// The probability that the likeliest intent of `distribution` needs, if the config sets one.
    pub fn accept_threshold(&self, distribution: &Distribution<'_>) -> Option<f32> {
        let likeliest = distribution.best_in_scope();
        self.intent_named(likeliest.intent)?.accept
    }

    /// Whether a later tier should be asked. The threshold is that of the likeliest intent, even if
    /// `other` won.
    pub(crate) fn should_escalate(&self, understanding: &Understanding) -> bool {
        let mut scores = understanding.scores.iter();
        let likeliest = scores.find(|score| score.intent != OTHER);
        let Some(intent) = likeliest.and_then(|score| self.intent_named(&score.intent)) else {
            return false;
        };
        let is_chinese = understanding.language == Language::Zh;
        understanding.confidence < *intent.escalate.get(is_chinese)
    }
}
