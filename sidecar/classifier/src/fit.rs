//! Fits the filter's model and the sidecar's tier to the examples.
//!
//! Everything is fitted several times with a part of the examples held out, and once with all of
//! them. Calibration, thresholds, warnings and whether the sidecar is worth asking all come from
//! the held-out predictions.

mod augment;
mod calibrate;
mod distil;
mod encoder_head;
mod grams;
mod lens;
mod linear;
mod logistic;
mod minimise;
mod small;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use signalbox_inference::Embedder;
use signalbox_intent::Model;
use signalbox_intent::belief::Belief;
use signalbox_intent::table::Key;
use signalbox_intent::text::{Text, normalise};
use signalbox_protocol::understand::parts::{ByScript, ModelPart};
use signalbox_protocol::understand::{Language, OTHER};
use signalbox_runtime::Progress;

pub use self::calibrate::HeldOut;
use self::calibrate::Trial;
use self::distil::Teacher;
pub use self::encoder_head::EncoderHead;
use super::Result;
use super::cache::Cache;
use super::examples::{Example, warning};
use super::refiner::OwnClassifier;

/// Everyday messages, model-written, that stand in for the out-of-scope traffic of which users give
/// no examples.
const BACKGROUND: &str = include_str!("fit/background.txt");
/// An intent with fewer examples is too thin.
const FEWEST_EXAMPLES: usize = 5;
/// Two intents are too alike when this share of their held-out examples is taken for the other's.
const TOO_ALIKE: f32 = 0.25;
/// Past this many examples, three folds measure as well as five.
const MANY_EXAMPLES: usize = 3_000;

/// The most examples that the finished model is tried on.
const MOST_SEEN: usize = 2_000;

/// The encoder is given a text only if it reads this share of it.
pub const READABLE: f32 = 0.5;

/// The sentence encoder.
pub struct Encoder {
    pub model: Arc<Embedder>,
    /// Its `tokenizer.json`, for the vocabulary.
    pub tokenizer: PathBuf,
}

/// All that fitting yields.
#[derive(Serialize, Deserialize)]
pub struct Fitted {
    pub model: ModelPart,
    pub encoder_head: Option<EncoderHead>,
    pub held_out: ByScript<HeldOut>,
    pub warnings: Vec<String>,
}

/// A text that takes part in fitting.
struct Sample {
    text: Text,
    /// The intent's position, or none for a background text.
    intent: Option<usize>,
    /// The fold in which it is held out. Background texts are held out of all, and intents' names
    /// of none.
    fold: Option<usize>,
    chinese: bool,
}

/// The samples that one fit learns from, as positions among all samples, each with its intent.
type Training = [(usize, usize)];

pub fn fit(
    mut examples: Vec<Example>,
    encoder: Option<&Encoder>,
    classifier: Option<&OwnClassifier>,
    cache: &Cache,
) -> Result<Fitted> {
    // Replicas must agree whatever the order of their files' rows.
    examples.sort_by_cached_key(|it| (it.intent.clone(), Key::of(&it.text), it.text.clone()));
    examples.dedup_by(|a, b| a.intent == b.intent && Key::of(&a.text) == Key::of(&b.text));
    let inputs = (
        &examples,
        encoder.map(|it| it.model.fingerprint()),
        classifier.map(OwnClassifier::identity),
    );
    cache.get_or(&inputs, || {
        let names: BTreeSet<&str> = examples
            .iter()
            .map(|example| example.intent.as_str())
            .collect();
        let names: Vec<&str> = names.into_iter().collect();
        let folds = if examples.len() > MANY_EXAMPLES { 3 } else { 5 };
        let label = format!(
            "intents: fitting {} intents to {} examples",
            names.len(),
            examples.len()
        );
        // One model for each fold, and one for all examples.
        let progress = Progress::items(label, folds + 1);
        let samples = samples(&examples, &names, folds);
        let teacher = encoder
            .map(|encoder| Teacher::new(encoder, &samples, cache))
            .transpose()?;
        let fitter = Fitter {
            names,
            samples,
            teacher,
            classifier,
            progress,
        };
        fitter.run(folds, cache)
    })
}

fn samples(examples: &[Example], names: &[&str], folds: usize) -> Vec<Sample> {
    let sample = |text: &str, intent, fold| {
        let text = Text::new(normalise(text));
        Sample {
            chinese: text.view().language() == Language::Zh,
            text,
            intent,
            fold,
        }
    };
    let labelled = examples.iter().enumerate().map(|(at, example)| {
        sample(
            &example.text,
            names.binary_search(&example.intent.as_str()).ok(),
            Some(at % folds),
        )
    });
    // A name such as `card_arrival` is one more example, and often the plainest.
    let named = names
        .iter()
        .enumerate()
        .filter(|(_, name)| **name != OTHER && name.contains(char::is_alphabetic));
    let named =
        named.map(|(intent, name)| sample(&name.replace(['_', '-', '.'], " "), Some(intent), None));
    labelled
        .chain(named)
        .chain(BACKGROUND.lines().map(|text| sample(text, None, None)))
        .collect()
}

struct Fitter<'a> {
    names: Vec<&'a str>,
    samples: Vec<Sample>,
    teacher: Option<Teacher>,
    classifier: Option<&'a OwnClassifier>,
    progress: Progress,
}

impl Fitter<'_> {
    fn run(&self, folds: usize, cache: &Cache) -> Result<Fitted> {
        let (whole, trials) = rayon::join(
            || self.fit_without(None),
            || {
                (0..folds)
                    .into_par_iter()
                    .map(|fold| self.try_fold(fold))
                    .collect::<Result<Vec<_>>>()
            },
        );
        let (mut model, mut encoder_head) = whole?;
        let mut trials: Vec<Trial> = trials?.into_iter().flatten().collect();
        let stride = self.samples.len().div_ceil(MOST_SEEN);
        let examples = self
            .samples
            .iter()
            .enumerate()
            .filter(|(_, it)| it.fold.is_some())
            .step_by(stride);
        trials.extend(self.predict(
            model.clone(),
            encoder_head.as_ref(),
            examples.map(|(at, _)| at),
            true,
        )?);
        model.calibration = calibrate::fit(
            &trials,
            |trial| Some(&trial.filter),
            calibrate::FILTER_PRIOR,
        );
        if let Some(head) = &mut encoder_head {
            head.calibration = calibrate::fit(
                &trials,
                |trial| trial.encoder.as_deref(),
                calibrate::ENCODER_PRIOR,
            );
        }
        trials.retain(|trial| trial.intent.is_some() && !trial.was_seen);
        let held_out = self.compare_tiers(&trials, &model, encoder_head.as_ref(), cache)?;
        Ok(Fitted {
            model,
            encoder_head,
            held_out,
            warnings: self.warnings(&trials),
        })
    }

    fn compare_tiers(
        &self,
        trials: &[Trial],
        model: &ModelPart,
        encoder_head: Option<&EncoderHead>,
        cache: &Cache,
    ) -> Result<ByScript<HeldOut>> {
        let texts: Vec<&str> = trials
            .iter()
            .map(|trial| self.samples[trial.sample].text.as_str())
            .collect();
        let logits = self
            .classifier
            .map(|it| it.logits(&texts, "the examples for the classifier", cache))
            .transpose()?;
        let beliefs = |(at, trial): (usize, &Trial)| {
            let believe = |candidates, calibration: &ByScript<_>| {
                Belief::calibrated(candidates, calibration.get(trial.chinese), |intent| {
                    self.names[intent]
                })
            };
            let filter = believe(&trial.filter, &model.calibration);
            let sidecar = match self.classifier.zip(logits.as_ref()) {
                Some((classifier, logits)) => {
                    Some(classifier.revise(&filter, logits.row(at).to_vec()))
                }
                None => encoder_head
                    .zip(trial.encoder.as_ref())
                    .map(|(head, it)| believe(it, &head.calibration)),
            };
            Some((self.names[trial.intent?], filter, sidecar))
        };
        let mut held_out = calibrate::by_script(trials, |chinese| {
            HeldOut::new(
                trials
                    .iter()
                    .enumerate()
                    .filter(|(_, trial)| trial.chinese == chinese)
                    .filter_map(beliefs),
            )
        });
        held_out.chinese.sidecar_helps &= self.classifier.is_some() || !self.cannot_read_chinese();
        Ok(held_out)
    }

    fn cannot_read_chinese(&self) -> bool {
        self.teacher
            .as_ref()
            .is_some_and(|teacher| !teacher.reads_chinese)
    }

    fn fit_without(&self, fold: Option<usize>) -> Result<(ModelPart, Option<EncoderHead>)> {
        let kept = self
            .samples
            .iter()
            .enumerate()
            .filter(|(_, sample)| fold.is_none() || sample.fold != fold);
        let training: Vec<(usize, usize)> = kept
            .filter_map(|(at, sample)| Some((at, sample.intent?)))
            .collect();
        let teacher = self.teacher.as_ref();
        let head = teacher
            .filter(|_| self.classifier.is_none())
            .map(|it| EncoderHead::fit(it, &self.samples, &training, self.names.len()));
        let model = small::fit(&self.names, &self.samples, &training, teacher);
        self.progress.advance(1);
        Ok((model, head.transpose()?))
    }

    fn try_fold(&self, fold: usize) -> Result<Vec<Trial>> {
        let (part, head) = self.fit_without(Some(fold))?;
        let held_out = self
            .samples
            .iter()
            .enumerate()
            .filter(|(_, it)| it.intent.is_none() || it.fold == Some(fold));
        self.predict(part, head.as_ref(), held_out.map(|(at, _)| at), false)
    }

    /// Predicts some samples, with the very code that will serve requests.
    fn predict(
        &self,
        part: ModelPart,
        head: Option<&EncoderHead>,
        samples: impl Iterator<Item = usize>,
        was_seen: bool,
    ) -> Result<Vec<Trial>> {
        let (model, other) = (Model::new(part)?, self.names.binary_search(&OTHER).ok());
        let trials = samples.map(|sample| {
            let Sample {
                ref text,
                intent,
                chinese,
                ..
            } = self.samples[sample];
            let evidence = model.weigh(text.view());
            let vector = self
                .teacher
                .as_ref()
                .and_then(|teacher| teacher.vector(sample));
            let encoder = head
                .zip(vector)
                .map(|(head, vector)| head.weigh(text.view(), vector, &evidence.logits));
            Trial {
                sample,
                intent,
                other,
                chinese,
                was_seen,
                filter: evidence.candidates,
                encoder,
            }
        });
        Ok(trials.collect())
    }

    fn warnings(&self, trials: &[Trial]) -> Vec<String> {
        let mut counts = vec![0; self.names.len()];
        let mut confusions: BTreeMap<(usize, usize), usize> = BTreeMap::new();
        let outcome = |it: &Trial| {
            Some((
                it.intent?,
                it.encoder.as_ref().unwrap_or(&it.filter).first()?.intent,
            ))
        };
        for (truth, guess) in trials.iter().filter_map(outcome) {
            counts[truth] += 1;
            if truth != guess {
                *confusions
                    .entry((truth.min(guess), truth.max(guess)))
                    .or_default() += 1;
            }
        }
        let thin = self
            .names
            .iter()
            .zip(&counts)
            .filter(|&(name, &count)| *name != OTHER && count < FEWEST_EXAMPLES);
        let thin = thin.map(|(name, count)| format!("`{name}` ({count})"));
        let alike = confusions.into_iter().filter_map(|((a, b), confused)| {
            let total = counts[a] + counts[b];
            (confused >= 3 && confused as f32 >= TOO_ALIKE * total as f32).then(|| {
                format!(
                    "`{}` and `{}` ({confused} of {total} confused)",
                    self.names[a], self.names[b]
                )
            })
        });
        let is_unread = self.cannot_read_chinese() && trials.iter().any(|it| it.chinese);
        let unread = is_unread.then(|| {
            "the encoder does not read Chinese, which is classified by its characters alone; \
             a multilingual `intents.encoder` needs fewer examples"
                .to_owned()
        });
        let thin = warning(
            &format!("these intents have fewer than {FEWEST_EXAMPLES} examples"),
            thin,
        );
        [
            thin,
            warning(
                "these intents are too alike; merge them, or add examples that differ",
                alike,
            ),
            unread,
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
