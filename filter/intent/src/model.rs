//! The funnel's second tier: a model small enough to run on every request.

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
use super::belief::{Belief, Candidate, SHORTLIST, larger, shortlist};
use super::table::{Key, Table};
use super::text::View;

/// An intent whose logit is this far behind cannot win, so it is given the last nearness instead of
/// its own.
const HOPELESS: f32 = 4.0;

/// Word vectors distilled from the encoder, n-gram weights, and a linear layer that tract runs.
#[derive(Debug)]
pub struct Model {
    intents: Vec<IntentEntry>,
    by_name: Table,
    pieces: Table,
    vectors: Matrix,
    head: Option<Layer>,
    prototypes: Matrix,
    postings: Postings,
    calibration: ByScript<Calibration>,
}

/// All that the model makes of a text, before calibration.
#[derive(Debug)]
pub struct Evidence {
    /// One for each intent.
    pub logits: Vec<f32>,
    /// The likeliest intents, measured by logit, nearness to their examples and the share of
    /// n-grams that are known.
    pub candidates: Vec<Candidate>,
}

impl Model {
    /// Loads the bundle's part.
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        Self::new(ModelPart::decode(bytes)?)
    }

    /// Checks a decoded part and readies it to run.
    pub fn new(part: ModelPart) -> Result<Self, LoadError> {
        let (vectors, head, prototypes) = (
            Matrix::new(part.vectors)?,
            Matrix::new(part.head)?,
            Matrix::new(part.prototypes)?,
        );
        let has_head = vectors.width() > 0 && !part.intents.is_empty();
        if has_head
            && (head.rows(), head.width(), prototypes.width())
                != (part.intents.len(), vectors.width(), vectors.width())
        {
            return Err(LoadError::Damaged(
                "its matrices differ in shape".to_owned(),
            ));
        }
        let head = has_head
            .then(|| Layer::new(&head))
            .transpose()
            .map_err(|it| LoadError::Damaged(it.to_string()))?;
        Ok(Self {
            by_name: Table::new(
                part.intents
                    .iter()
                    .enumerate()
                    .map(|(at, it)| (Key::of(&it.name), at as u32)),
            ),
            intents: part.intents,
            pieces: Table(part.pieces),
            vectors,
            head,
            prototypes,
            postings: Postings {
                grams: Table(part.grams),
                records: part.postings,
                scale: part.posting_scale,
            },
            calibration: part.calibration,
        })
    }

    /// Runs the model.
    pub fn weigh(&self, text: View<'_>) -> Evidence {
        let pooled = self.head.as_ref().map(|head| (head, self.pool(text)));
        let logits = pooled
            .as_ref()
            .and_then(|(head, pooled)| head.run(pooled).ok());
        let mut logits = logits.unwrap_or_else(|| vec![0.0; self.intents.len()]);
        let known = self.postings.add(text, &mut logits);
        let direction = pooled
            .map(|(_, pooled)| matrix::fixed_point(&pooled))
            .unwrap_or_default();
        let mut candidates: Vec<Candidate> = Vec::with_capacity(SHORTLIST);
        for (intent, &logit) in
            shortlist(&logits).filter_map(|intent| Some((intent, logits.get(intent)?)))
        {
            let nearness = match candidates
                .first()
                .zip(candidates.last())
                .map(|(a, b)| (a.measures, b.measures))
            {
                Some(([best, ..], [_, nearness, _])) if best - logit > HOPELESS => nearness,
                _ => self.nearness(intent, &direction),
            };
            candidates.push(Candidate {
                intent,
                measures: [logit, nearness, known],
            });
        }
        Evidence { logits, candidates }
    }

    /// The cosine between a text and the nearest of an intent's prototypes.
    fn nearness(&self, intent: usize, direction: &[i16]) -> f32 {
        let count = self
            .prototypes
            .rows()
            .checked_div(self.intents.len())
            .unwrap_or(0);
        let rows = (intent.saturating_mul(count)..).take(count);
        rows.map(|row| self.prototypes.dot(row, direction))
            .fold(0.0, larger)
    }

    /// The direction of the sum of the text's word vectors.
    fn pool(&self, text: View<'_>) -> Vec<f32> {
        let mut pooled = vec![0.0; self.vectors.width()];
        features::pieces(&self.pieces, text, |row, weight| {
            self.vectors.add_row(row as usize, weight, &mut pooled)
        });
        matrix::normalise(&mut pooled);
        pooled
    }

    /// The calibrated probabilities of a text's intents.
    pub fn believe(&self, text: View<'_>) -> Belief<'_> {
        if text.words().next().is_none() {
            return Belief::certain(OTHER);
        }
        let calibration = self.calibration.get(text.language() == Language::Zh);
        Belief::calibrated(&self.weigh(text).candidates, calibration, |intent| {
            self.name(intent)
        })
    }

    /// The name of the intent at a position.
    pub fn name(&self, intent: usize) -> &str {
        self.intents.get(intent).map_or(OTHER, |entry| &entry.name)
    }

    /// The intent of this name.
    pub fn intent(&self, name: &str) -> Option<&IntentEntry> {
        self.intents.get(self.by_name.get(Key::of(name))? as usize)
    }

    /// Whether a later tier should be asked. The threshold is that of the likeliest intent, even if
    /// `other` won.
    pub(super) fn is_unsure(&self, understanding: &Understanding) -> bool {
        let likeliest = understanding
            .scores
            .iter()
            .find(|score| score.intent != OTHER);
        likeliest
            .and_then(|score| self.intent(&score.intent))
            .is_some_and(|intent| {
                understanding.confidence
                    < *intent.escalate.get(understanding.language == Language::Zh)
            })
    }
}
