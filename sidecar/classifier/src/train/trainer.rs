//! Runs the cross-validation, and calibrates the final models with its predictions.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use signalbox_intent::Model;
use signalbox_intent::distribution::Distribution;
use signalbox_intent::ranking::Candidate;
use signalbox_intent::table::Key;
use signalbox_protocol::understand::parts::{ByScript, Calibration, ModelPart};
use signalbox_runtime::Progress;

use super::dataset::Dataset;
use super::distil::Teacher;
use super::encoder::Encoder;
use super::encoder_head::EncoderHead;
use super::held_out::{Comparison, HeldOut};
use super::prediction::{Prediction, by_script};
use super::{calibrate, filter_model, warnings};
use crate::cache::Cache;
use crate::custom::CustomClassifier;
use crate::error::Result;
use crate::examples::Example;

/// The most of its own examples that the final model is run on.
const MAX_SEEN_PREDICTIONS: usize = 2_000;

/// All that training yields. The cache stores the fields in this order.
#[derive(Serialize, Deserialize)]
pub struct Trained {
    pub model: ModelPart,
    pub encoder_head: Option<EncoderHead>,
    pub held_out: ByScript<HeldOut>,
    pub warnings: Vec<String>,
    /// Some examples are in Chinese, which the encoder does not read.
    pub has_unread_chinese: bool,
}

/// Trains both tiers, unless the cache holds them.
pub fn train(
    mut examples: Vec<Example>,
    encoder: Option<&Encoder>,
    custom: Option<&CustomClassifier>,
    cache: &Cache,
) -> Result<Trained> {
    // Replicas must agree whatever the order of their files' rows.
    examples.sort_by_cached_key(|Example { intent, text }| {
        (intent.clone(), Key::of(text), text.clone())
    });
    examples.dedup_by(|a, b| a.intent == b.intent && Key::of(&a.text) == Key::of(&b.text));

    let cache_key = (
        &examples,
        encoder.map(Encoder::fingerprint),
        custom.map(CustomClassifier::cache_key),
    );
    cache.get_or(&cache_key, || {
        tracing::debug!(examples = examples.len(), "no intent model in the cache");
        Trainer::new(&examples, encoder, custom, cache)?.run()
    })
}

/// Both tiers, trained on one set of samples.
struct Models {
    filter: ModelPart,
    encoder_head: Option<EncoderHead>,
}

struct Trainer<'a> {
    dataset: Dataset<'a>,
    teacher: Option<Teacher>,
    custom: Option<&'a CustomClassifier>,
    cache: &'a Cache,
    progress: Progress,
}

impl<'a> Trainer<'a> {
    fn new(
        examples: &'a [Example],
        encoder: Option<&Encoder>,
        custom: Option<&'a CustomClassifier>,
        cache: &'a Cache,
    ) -> Result<Self> {
        let dataset = Dataset::new(examples);
        let teacher = encoder
            .map(|encoder| Teacher::new(encoder, &dataset, cache))
            .transpose()?;
        let label = format!(
            "intents: fitting {} intents to {} examples",
            dataset.intents.len(),
            examples.len()
        );
        // There is one model for each fold, and one for all examples.
        let progress = Progress::items(label, dataset.folds + 1);
        Ok(Self {
            dataset,
            teacher,
            custom,
            cache,
            progress,
        })
    }

    fn run(&self) -> Result<Trained> {
        let (models, predictions) = rayon::join(|| self.fit(None), || self.cross_validate());
        let mut models = models?;
        let mut predictions = predictions?;
        predictions.extend(self.predict_seen(&models)?);

        let other = self.dataset.other();
        models.filter.calibration = calibrate::filter(&predictions, other);
        if let Some(head) = &mut models.encoder_head {
            head.calibration = calibrate::encoder(&predictions, other);
        }

        predictions.retain(|prediction| prediction.intent.is_some() && !prediction.was_seen);
        let intents = &self.dataset.intents;
        let has_chinese = predictions.iter().any(|prediction| prediction.chinese);
        Ok(Trained {
            held_out: self.compare_tiers(&predictions, &models)?,
            warnings: warnings::collect(intents, &predictions),
            has_unread_chinese: has_chinese && self.encoder_lacks_chinese(),
            model: models.filter,
            encoder_head: models.encoder_head,
        })
    }

    fn fit(&self, held_out_fold: Option<usize>) -> Result<Models> {
        let training = self.dataset.training_set(held_out_fold);
        let mut encoder_head = None;
        if let Some(teacher) = &self.teacher
            && self.custom.is_none()
        {
            encoder_head = Some(EncoderHead::fit(teacher, &self.dataset, &training)?);
        }
        let filter = filter_model::fit(&self.dataset, &training, self.teacher.as_ref());
        self.progress.advance(1);
        Ok(Models {
            filter,
            encoder_head,
        })
    }

    fn cross_validate(&self) -> Result<Vec<Prediction>> {
        let by_fold: Vec<Vec<Prediction>> = (0..self.dataset.folds)
            .into_par_iter()
            .map(|fold| self.predict_held_out(fold))
            .collect::<Result<_>>()?;
        Ok(by_fold.into_iter().flatten().collect())
    }

    /// Trains without a fold, and predicts that fold and the background.
    fn predict_held_out(&self, fold: usize) -> Result<Vec<Prediction>> {
        let models = self.fit(Some(fold))?;
        let filter = Model::new(models.filter)?;
        let head = models.encoder_head.as_ref();
        let held_out = self
            .dataset
            .positions(|sample| sample.intent.is_none() || sample.fold == Some(fold));
        let predictions = held_out
            .into_iter()
            .map(|sample| self.predict(&filter, head, sample));
        Ok(predictions.collect())
    }

    /// Runs the final models on an even spread of their own examples.
    fn predict_seen(&self, models: &Models) -> Result<Vec<Prediction>> {
        let filter = Model::new(models.filter.clone())?;
        let head = models.encoder_head.as_ref();
        let examples = self.dataset.positions(|sample| sample.fold.is_some());
        let stride = self.dataset.samples.len().div_ceil(MAX_SEEN_PREDICTIONS);
        let mut predictions = Vec::new();
        for sample in examples.into_iter().step_by(stride) {
            let mut prediction = self.predict(&filter, head, sample);
            prediction.was_seen = true;
            predictions.push(prediction);
        }
        Ok(predictions)
    }

    /// Predicts a sample with the very code that will serve requests.
    fn predict(&self, filter: &Model, head: Option<&EncoderHead>, index: usize) -> Prediction {
        let sample = &self.dataset.samples[index];
        let text = sample.text.span();
        let scores = filter.score(text);
        let teacher = self.teacher.as_ref();
        let embedding = teacher.and_then(|teacher| teacher.embedding(index));
        let encoder = head
            .zip(embedding)
            .map(|(head, embedding)| head.candidates(text, embedding, &scores.logits));
        Prediction {
            sample: index,
            intent: sample.intent,
            chinese: sample.chinese,
            was_seen: false,
            filter: scores.candidates,
            encoder,
        }
    }

    fn compare_tiers(&self, held_out: &[Prediction], models: &Models) -> Result<ByScript<HeldOut>> {
        let comparisons = self.comparisons(held_out, models)?;
        let mut results = by_script(held_out, |chinese| {
            let of_script = comparisons.iter().filter(|case| case.chinese == chinese);
            HeldOut::new(of_script)
        });
        if self.custom.is_none() && self.encoder_lacks_chinese() {
            results.chinese.sidecar_helps = false;
        }
        Ok(results)
    }

    /// Each held-out example with both tiers' calibrated probabilities.
    fn comparisons(&self, held_out: &[Prediction], models: &Models) -> Result<Vec<Comparison<'_>>> {
        let texts: Vec<&str> = held_out
            .iter()
            .map(|prediction| self.dataset.samples[prediction.sample].text.as_str())
            .collect();
        let purpose = "the examples for the classifier";
        let custom_logits = self
            .custom
            .map(|custom| custom.cached_logits(&texts, purpose, self.cache))
            .transpose()?;

        let mut comparisons = Vec::new();
        for (row, prediction) in held_out.iter().enumerate() {
            let Some(intent) = prediction.intent else {
                continue;
            };
            let chinese = prediction.chinese;
            let calibration = models.filter.calibration.get(chinese);
            let filter = self.calibrated(&prediction.filter, calibration);
            let sidecar = if let Some((custom, logits)) = self.custom.zip(custom_logits.as_ref()) {
                Some(custom.revise(&filter, logits.row(row).to_vec()))
            } else if let Some(head) = &models.encoder_head
                && let Some(candidates) = &prediction.encoder
            {
                Some(self.calibrated(candidates, head.calibration.get(chinese)))
            } else {
                None
            };
            comparisons.push(Comparison {
                truth: self.dataset.intents[intent],
                chinese,
                filter,
                sidecar,
            });
        }
        Ok(comparisons)
    }

    fn calibrated(&self, candidates: &[Candidate], calibration: &Calibration) -> Distribution<'_> {
        let names = &self.dataset.intents;
        Distribution::calibrated(candidates, calibration, |intent| names[intent])
    }

    fn encoder_lacks_chinese(&self) -> bool {
        let teacher = self.teacher.as_ref();
        teacher.is_some_and(|teacher| !teacher.reads_chinese)
    }
}
