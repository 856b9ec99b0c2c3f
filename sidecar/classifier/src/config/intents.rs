//! The `intents:` section.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use signalbox_files::OneOrMany;
use signalbox_inference::EmbedderConfig;
use signalbox_protocol::understand::OTHER;

use super::forms::{FilesOr, OrderedMap, Switch};
use super::llm::JudgeConfig;
use crate::error::{Error, Result};

/// The `encoder` that stands for none.
pub const NO_ENCODER: &str = "none";
const DEFAULT_SIDECAR_SHARE: f32 = 0.17;
const DEFAULT_JUDGE_THRESHOLD: f32 = 0.5;

/// How a message's intent, complexity and priority are found.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IntentsConfig {
    /// Labelled messages: files of `text` and `label` (JSON lines or CSV), or a map from each
    /// intent to its texts.
    pub examples: FilesOr<Vec<String>>,
    /// Regular expressions for each intent, tried in order before any model. Named groups are
    /// captured.
    pub rules: OrderedMap<OneOrMany<String>>,
    /// Labels that mean "no intent", besides `other`.
    pub out_of_scope: Vec<String>,
    /// The sentence encoder that teaches the filter's model and backs it up, or `none` for n-grams
    /// alone.
    pub encoder: EmbedderConfig,
    /// The largest share of held-out examples that the fitted threshold sends to the sidecar. With
    /// 0, none goes.
    pub sidecar_share: f32,
    /// Thresholds for all intents, in place of the fitted ones.
    pub thresholds: Thresholds,
    /// Thresholds for single intents.
    pub overrides: BTreeMap<String, Thresholds>,
    /// Your own ONNX text classifier, as the sidecar's tier in place of the encoder.
    pub classifier: Option<ClassifierConfig>,
    /// An LLM that settles what the other tiers are unsure of.
    pub judge: Option<JudgeConfig>,
    /// Whether words such as "P0", "urgent" and "紧急" set the priority: `true`, or your own phrases.
    pub priority: Switch<PriorityPhrases>,
    /// Phrases that raise the complexity, besides the built-in ones.
    pub complexity: ComplexityPhrases,
}

impl Default for IntentsConfig {
    fn default() -> Self {
        Self {
            examples: FilesOr::default(),
            rules: OrderedMap::default(),
            out_of_scope: Vec::new(),
            encoder: EmbedderConfig::default(),
            sidecar_share: DEFAULT_SIDECAR_SHARE,
            thresholds: Thresholds::default(),
            overrides: BTreeMap::new(),
            classifier: None,
            judge: None,
            priority: Switch(None),
            complexity: ComplexityPhrases::default(),
        }
    }
}

impl IntentsConfig {
    /// The intent that a label stands for.
    pub fn intent_of<'a>(&self, label: &'a str) -> &'a str {
        let label = label.trim();
        let mut out_of_scope = self.out_of_scope.iter().map(String::as_str).chain([OTHER]);
        if out_of_scope.any(|name| name.eq_ignore_ascii_case(label)) {
            OTHER
        } else {
            label
        }
    }

    pub(crate) fn thresholds_of(&self, intent: &str) -> Thresholds {
        let own = self.overrides.get(intent).copied().unwrap_or_default();
        let all = self.thresholds;
        Thresholds {
            accept: own.accept.or(all.accept),
            escalate: own.escalate.or(all.escalate),
            judge: own.judge.or(all.judge),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (intent, thresholds) in &self.overrides {
            thresholds.check(&format!("intents/overrides/{intent}"))?;
        }
        self.thresholds.check("intents/thresholds")?;
        check_fraction("intents/sidecar_share", self.sidecar_share)
    }
}

fn check_fraction(pointer: &str, value: f32) -> Result<()> {
    if !(0.0..=1.0).contains(&value) {
        let cause = format!("{value} is not from 0 to 1");
        return Err(Error::config(pointer, cause));
    }
    Ok(())
}

/// Confidences, from 0 to 1, at which a message changes course.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// Under this, the intent is `other`. By default it is so when `other` is likelier than any
    /// intent.
    pub accept: Option<f32>,
    /// Under this, the filter asks the sidecar. By default it is fitted to `sidecar_share`.
    pub escalate: Option<f32>,
    /// Under this, the judge is asked. By default 0.5.
    pub judge: Option<f32>,
}

impl Thresholds {
    pub(crate) fn judge_below(&self) -> f32 {
        self.judge.unwrap_or(DEFAULT_JUDGE_THRESHOLD)
    }

    fn check(&self, pointer: &str) -> Result<()> {
        let thresholds = [
            ("accept", self.accept),
            ("escalate", self.escalate),
            ("judge", self.judge),
        ];
        for (key, value) in thresholds {
            if let Some(value) = value {
                check_fraction(&format!("{pointer}/{key}"), value)?;
            }
        }
        Ok(())
    }
}

/// A text classifier that was exported to ONNX.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClassifierConfig {
    /// A folder or Hugging Face name, with `tokenizer.json`, `config.json` and the ONNX file.
    pub model: String,
    /// The ONNX file within the model. By default `onnx/model.onnx` or `model.onnx`.
    pub file: Option<String>,
    /// The intent for each of the model's labels. A label that is left out is its own intent.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Queries for the classifier to label, from which the filter's model learns: one a line
    /// (`.txt`), or rows of `text`.
    pub unlabelled: Option<PathBuf>,
}

/// The phrases that set each priority. A list that is given replaces the built-in one.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PriorityPhrases {
    /// For `urgent`.
    pub urgent: Option<Vec<String>>,
    /// For `high`.
    pub high: Option<Vec<String>>,
    /// For `low`.
    pub low: Option<Vec<String>>,
}

/// Phrases that raise a message's complexity.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ComplexityPhrases {
    /// Each makes a message at least `moderate`.
    pub moderate: Vec<String>,
    /// Each makes it `complex`.
    pub complex: Vec<String>,
}
