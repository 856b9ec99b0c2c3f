//! The user's own ONNX classifier, as the sidecar's tier and as a teacher.

use std::path::{Path, PathBuf};

use ndarray::Array2;
use serde::Deserialize;
use signalbox_files::{read_rows, read_text, unknown_name};
use signalbox_inference::{Classifier, in_parallel};
use signalbox_intent::Rewriter;
use signalbox_intent::belief::{Belief, softmax};

use crate::cache::Cache;
use crate::config::ClassifierConfig;
use crate::examples::Example;
use crate::{Error, IntentsConfig, Result};

/// A query that the classifier is less sure of teaches nothing.
const TEACHING_CONFIDENCE: f32 = 0.6;

pub struct OwnClassifier {
    model: Classifier,
    /// The intent of each of the model's outputs.
    intents: Vec<String>,
    unlabelled: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Query {
    text: String,
}

impl OwnClassifier {
    pub fn open(
        config: &ClassifierConfig,
        intents: &IntentsConfig,
        base_dir: &Path,
    ) -> Result<Self> {
        let model = Classifier::open(&config.model, config.file.as_deref(), base_dir)?;
        if let Some(label) = config
            .labels
            .keys()
            .find(|label| !model.labels().contains(label))
        {
            let pointer = format!("intents/classifier/labels/{label}");
            return Err(Error::config(
                pointer,
                unknown_name("label", label, model.labels()),
            ));
        }
        let intent = |label| {
            intents
                .intent_of(config.labels.get(label).unwrap_or(label))
                .to_owned()
        };
        let intents = model.labels().iter().map(intent).collect();
        Ok(Self {
            model,
            intents,
            unlabelled: config.unlabelled.as_ref().map(|name| base_dir.join(name)),
        })
    }

    pub fn intents(&self) -> impl Iterator<Item = &str> {
        self.intents.iter().map(String::as_str)
    }

    /// Changes whenever its verdicts would.
    pub fn identity(&self) -> (&str, &[String]) {
        (self.model.fingerprint(), &self.intents)
    }

    pub fn run(&self, text: &str) -> Result<Vec<f32>> {
        Ok(self.model.logits(text)?)
    }

    pub fn logits(&self, texts: &[&str], purpose: &str, cache: &Cache) -> Result<Array2<f32>> {
        cache.vectors(self.model.fingerprint(), purpose, texts, |batch| {
            in_parallel(batch, |text| self.run(text))
        })
    }

    fn believe(&self, mut logits: Vec<f32>) -> Belief<'_> {
        softmax(&mut logits);
        Belief::new(self.intents().zip(logits))
    }

    /// Shares out anew the probability that the filter gave to the intents that this classifier
    /// knows. The rest stays where it is, since a classifier has nothing to say about labels that
    /// it lacks.
    pub fn revise<'a>(&'a self, filter: &Belief<'a>, logits: Vec<f32>) -> Belief<'a> {
        let (known, rest): (Vec<_>, Vec<_>) = filter
            .iter()
            .partition(|it| self.intents().any(|own| own == it.0));
        let share: f32 = known.iter().map(|(_, probability)| probability).sum();
        Belief::new(
            self.believe(logits)
                .iter()
                .map(|(intent, own)| (intent, own * share))
                .chain(rest),
        )
    }

    /// The unlabelled queries, with this classifier's labels.
    pub fn teach(
        &self,
        rewriter: &Rewriter,
        cache: &Cache,
        files: &mut Vec<PathBuf>,
    ) -> Result<Vec<Example>> {
        let Some(path) = &self.unlabelled else {
            return Ok(Vec::new());
        };
        files.push(path.clone());
        let queries: Vec<String> = if path
            .extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("txt"))
        {
            read_text(path)?.lines().map(str::to_owned).collect()
        } else {
            read_rows::<Query>(path, &["text"])?
                .into_iter()
                .map(|row| row.value.text)
                .collect()
        };
        let queries: Vec<String> = queries
            .iter()
            .map(|query| rewriter.rewrite(query).into_string())
            .collect();
        let queries: Vec<&str> = queries
            .iter()
            .map(String::as_str)
            .filter(|query| !query.is_empty())
            .collect();
        let logits = self.logits(&queries, "unlabelled queries", cache)?;
        let examples = queries
            .iter()
            .zip(logits.rows())
            .filter_map(|(&text, logits)| {
                let (intent, confidence) = self.believe(logits.to_vec()).best();
                (confidence >= TEACHING_CONFIDENCE).then(|| Example {
                    intent: intent.to_owned(),
                    text: text.to_owned(),
                })
            });
        Ok(examples.collect())
    }
}
