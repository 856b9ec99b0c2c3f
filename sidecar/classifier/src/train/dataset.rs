//! The texts that take part in training, and their folds.

use std::collections::BTreeSet;

use signalbox_intent::text::{Text, normalise};
use signalbox_protocol::understand::{Language, OTHER};

use crate::examples::Example;

/// Everyday messages, model-written, that stand in for the out-of-scope traffic of which users give
/// no examples.
const BACKGROUND: &str = include_str!("background.txt");
const FOLDS: usize = 5;
/// Past [`MANY_EXAMPLES`], fewer folds measure as well.
const FOLDS_FOR_MANY: usize = 3;
const MANY_EXAMPLES: usize = 3_000;

/// An example, an intent's name or a background text.
pub struct Sample {
    pub text: Text,
    /// The intent's position, or none for a background text.
    pub intent: Option<usize>,
    /// The fold in which an example is held out. Background texts are held out of all, and intents'
    /// names of none.
    pub fold: Option<usize>,
    pub chinese: bool,
}

impl Sample {
    fn new(text: &str, intent: Option<usize>, fold: Option<usize>) -> Self {
        let text = Text::new(normalise(text));
        Self {
            chinese: text.span().language() == Language::Zh,
            text,
            intent,
            fold,
        }
    }
}

/// The samples that one model learns from.
#[derive(Default)]
pub struct TrainingSet {
    /// Positions in [`Dataset::samples`].
    pub samples: Vec<usize>,
    /// The intent of each of them.
    pub labels: Vec<usize>,
}

impl TrainingSet {
    pub fn push(&mut self, sample: usize, label: usize) {
        self.samples.push(sample);
        self.labels.push(label);
    }

    pub fn len(&self) -> usize {
        self.samples.len()
    }
}

pub struct Dataset<'a> {
    /// The names, in order. Training refers to an intent by its position here.
    pub intents: Vec<&'a str>,
    pub samples: Vec<Sample>,
    pub folds: usize,
}

impl<'a> Dataset<'a> {
    pub fn new(examples: &'a [Example]) -> Self {
        let names: BTreeSet<&str> = examples.iter().map(|example| &*example.intent).collect();
        let intents: Vec<&str> = names.into_iter().collect();
        let folds = if examples.len() > MANY_EXAMPLES {
            FOLDS_FOR_MANY
        } else {
            FOLDS
        };

        let mut samples = Vec::new();
        for (index, example) in examples.iter().enumerate() {
            let intent = intents.binary_search(&example.intent.as_str()).ok();
            samples.push(Sample::new(&example.text, intent, Some(index % folds)));
        }
        // A name such as `card_arrival` is one more example, and often the plainest.
        for (intent, &name) in intents.iter().enumerate() {
            if name != OTHER && name.contains(char::is_alphabetic) {
                let words = name.replace(['_', '-', '.'], " ");
                samples.push(Sample::new(&words, Some(intent), None));
            }
        }
        samples.extend(BACKGROUND.lines().map(|text| Sample::new(text, None, None)));
        Self {
            intents,
            samples,
            folds,
        }
    }

    /// The position of `other`, if it has examples.
    pub fn other(&self) -> Option<usize> {
        self.intents.binary_search(&OTHER).ok()
    }

    /// The labelled samples, less those of `held_out_fold`.
    pub fn training_set(&self, held_out_fold: Option<usize>) -> TrainingSet {
        let mut training = TrainingSet::default();
        for (index, sample) in self.samples.iter().enumerate() {
            let is_held_out = held_out_fold.is_some() && sample.fold == held_out_fold;
            if let Some(intent) = sample.intent
                && !is_held_out
            {
                training.push(index, intent);
            }
        }
        training
    }

    /// The positions of the samples that meet `condition`.
    pub fn positions(&self, condition: impl Fn(&Sample) -> bool) -> Vec<usize> {
        (0..self.samples.len())
            .filter(|&index| condition(&self.samples[index]))
            .collect()
    }
}
