//! The user's own ONNX classifier, which serves as the sidecar's tier and labels training data.

use std::path::{Path, PathBuf};

use ndarray::Array2;
use serde::Deserialize;
use signalbox_files::{read_rows, read_text, unknown_name};
use signalbox_inference::{Classifier, in_parallel};
use signalbox_intent::Rewriter;
use signalbox_intent::distribution::Distribution;
use signalbox_intent::math::softmax;

use crate::cache::Cache;
use crate::config::IntentsConfig;
use crate::error::{Error, Result};
use crate::examples::Example;

/// A query that the classifier is less sure of does not become an example.
const MIN_LABEL_CONFIDENCE: f32 = 0.6;

pub struct CustomClassifier {
    model: Classifier,
    /// The intent of each of the model's outputs.
    intents: Vec<String>,
    unlabelled: Option<PathBuf>,
}

impl CustomClassifier {
    /// Opens `intents.classifier`, if it is set.
    pub fn open(config: &IntentsConfig, base_dir: &Path) -> Result<Option<Self>> {
        let Some(own) = &config.classifier else {
            return Ok(None);
        };
        let model = Classifier::open(&own.model, own.file.as_deref(), base_dir)?;
        for label in own.labels.keys() {
            if !model.labels().contains(label) {
                let pointer = format!("intents/classifier/labels/{label}");
                let cause = unknown_name("label", label, model.labels());
                return Err(Error::config(pointer, cause));
            }
        }
        let mut intents = Vec::new();
        for label in model.labels() {
            let renamed = own.labels.get(label).unwrap_or(label);
            intents.push(config.intent_of(renamed).to_owned());
        }
        Ok(Some(Self {
            model,
            intents,
            unlabelled: own.unlabelled.as_ref().map(|name| base_dir.join(name)),
        }))
    }

    pub fn intents(&self) -> impl Iterator<Item = &str> {
        self.intents.iter().map(String::as_str)
    }

    /// Changes whenever its predictions would.
    pub fn cache_key(&self) -> (&str, &[String]) {
        (self.model.fingerprint(), &self.intents)
    }

    pub fn logits(&self, text: &str) -> Result<Vec<f32>> {
        Ok(self.model.logits(text)?)
    }

    /// A row of logits for each text.
    pub fn cached_logits(
        &self,
        texts: &[&str],
        purpose: &str,
        cache: &Cache,
    ) -> Result<Array2<f32>> {
        cache.vectors(self.model.fingerprint(), purpose, texts, |batch| {
            in_parallel(batch, |text| self.logits(text))
        })
    }

    fn distribution(&self, mut logits: Vec<f32>) -> Distribution<'_> {
        softmax(&mut logits);
        Distribution::new(self.intents().zip(logits))
    }

    /// Redistributes the probability that the filter gave to the intents that this classifier
    /// knows. The rest stays where it is, since a classifier has nothing to say about labels that
    /// it lacks.
    pub fn revise<'a>(&'a self, filter: &Distribution<'a>, logits: Vec<f32>) -> Distribution<'a> {
        let mut known_share = 0.0;
        let mut unknown = Vec::new();
        for (intent, probability) in filter.iter() {
            if self.intents().any(|known| known == intent) {
                known_share += probability;
            } else {
                unknown.push((intent, probability));
            }
        }
        let own = self.distribution(logits);
        let known = own
            .iter()
            .map(|(intent, probability)| (intent, probability * known_share));
        Distribution::new(known.chain(unknown))
    }

    /// Labels the `unlabelled` queries, whose file is added to `files`.
    pub fn label_queries(
        &self,
        rewriter: &Rewriter,
        cache: &Cache,
        files: &mut Vec<PathBuf>,
    ) -> Result<Vec<Example>> {
        let Some(path) = &self.unlabelled else {
            return Ok(Vec::new());
        };
        files.push(path.clone());
        let queries: Vec<String> = read_queries(path)?
            .iter()
            .map(|query| rewriter.rewrite(query).into_string())
            .filter(|query| !query.is_empty())
            .collect();
        let texts: Vec<&str> = queries.iter().map(String::as_str).collect();
        let logits = self.cached_logits(&texts, "unlabelled queries", cache)?;

        let mut examples = Vec::new();
        for (text, logits) in queries.into_iter().zip(logits.rows()) {
            let best = self.distribution(logits.to_vec()).best();
            if best.probability >= MIN_LABEL_CONFIDENCE {
                let intent = best.intent.to_owned();
                examples.push(Example { intent, text });
            }
        }
        Ok(examples)
    }
}

#[derive(Deserialize)]
struct Query {
    text: String,
}

fn read_queries(path: &Path) -> Result<Vec<String>> {
    let extension = path.extension().unwrap_or_default();
    if extension.eq_ignore_ascii_case("txt") {
        return Ok(read_text(path)?.lines().map(str::to_owned).collect());
    }
    let rows = read_rows::<Query>(path, &["text"])?;
    Ok(rows.into_iter().map(|row| row.value.text).collect())
}
