//! Reads and checks the labelled examples.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};
use signalbox_files::{FileError, read_rows};
use signalbox_intent::{Rewriter, Rules};

use super::config::FilesOr;
use super::{Error, IntentsConfig, Result};

/// The most intents. Fitting takes time in proportion to their product with the examples.
const MOST_INTENTS: usize = 5_000;
const LONGEST_NAME: usize = 128;
/// The most findings of one kind that are spelt out.
const SHOWN: usize = 5;

/// A message, rewritten as the filter would rewrite it, and its intent.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Example {
    pub intent: String,
    pub text: String,
}

#[derive(Deserialize)]
struct Row {
    text: String,
    #[serde(deserialize_with = "label")]
    label: String,
}

/// Data sets often number their labels.
pub fn label<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(label) => Ok(label),
        serde_json::Value::Number(label) => Ok(label.to_string()),
        other => Err(serde::de::Error::custom(format!(
            "a label is a string, not {other}"
        ))),
    }
}

pub fn read(
    config: &IntentsConfig,
    rewriter: &Rewriter,
    base_dir: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<Vec<Example>> {
    let example = |text: &str, label: &str| match (
        rewriter.rewrite(text).into_string(),
        config.intent_of(label),
    ) {
        (text, _) if text.is_empty() => Err("an example has no text"),
        (_, "") => Err("an example has no label"),
        (text, intent) => Ok(Example {
            intent: intent.to_owned(),
            text,
        }),
    };
    let mut examples = Vec::new();
    match &config.examples {
        FilesOr::Inline(inline) => {
            for (label, texts) in inline.iter() {
                let fault = |cause| Error::config(format!("intents/examples/{label}"), cause);
                if texts.is_empty() {
                    return Err(fault("an intent needs examples"));
                }
                for text in texts {
                    examples.push(example(text, label).map_err(fault)?);
                }
            }
        }
        FilesOr::Files(names) => {
            for path in names.0.iter().map(|name| base_dir.join(name)) {
                let rows = read_rows::<Row>(&path, &["text", "label"])?;
                if rows.is_empty() {
                    return Err(FileError::new(&path, "this file holds no examples").into());
                }
                for row in rows {
                    let Row { text, label } = &row.value;
                    examples.push(
                        example(text, label)
                            .map_err(|cause| FileError::at(&path, row.line, cause))?,
                    );
                }
                files.push(path);
            }
        }
    }
    Ok(examples)
}

/// Intents' names travel in headers, and two that differ only in letter case are one, mistyped.
pub fn check_names(names: &BTreeSet<&str>) -> Result<()> {
    let fault = |cause: String| Err(Error::config("intents", cause));
    if names.len() > MOST_INTENTS {
        return fault(format!(
            "there are {} intents, and the most is {MOST_INTENTS}",
            names.len()
        ));
    }
    let mut folded = HashMap::new();
    for name in names {
        if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
            return fault(format!(
                "{name:?} cannot name an intent: use one line of 1 to {LONGEST_NAME} bytes"
            ));
        }
        if let Some(twin) = folded.insert(name.to_lowercase(), name) {
            return fault(format!(
                "the intents `{twin}` and `{name}` differ only in letter case"
            ));
        }
    }
    Ok(())
}

/// A rule comes before every model, so one that matches another intent's example would always
/// misroute it.
pub fn check_rules(examples: &[Example], rules: &Rules) -> Result<()> {
    let thief = |example: &Example| {
        rules
            .find(&example.text)
            .map(|it| it.0)
            .filter(|&rule| rule != example.intent)
    };
    let Some(rule) = examples.iter().find_map(thief) else {
        return Ok(());
    };
    let captured = examples
        .iter()
        .filter(|example| thief(example) == Some(rule));
    let captured =
        some_of(captured.map(|example| format!("{:?} (`{}`)", example.text, example.intent)));
    let cause = format!(
        "this rule captures other intents' examples: {captured}; narrow it, or correct their labels"
    );
    Err(Error::config(format!("intents/rules/{rule}"), cause))
}

/// Warns of texts that have two labels.
pub fn conflicts(examples: &[Example]) -> Vec<String> {
    let mut first_labels = HashMap::new();
    let conflicts = examples.iter().filter_map(|Example { intent, text }| {
        let first = *first_labels.entry(text.to_lowercase()).or_insert(intent);
        (first != intent).then(|| format!("{text:?} (`{first}` and `{intent}`)"))
    });
    warning("these examples have two labels", conflicts)
        .into_iter()
        .collect()
}

/// One warning for all `findings` of a kind, if there are any.
pub fn warning(lead: &str, findings: impl Iterator<Item = String>) -> Option<String> {
    Some(some_of(findings))
        .filter(|list| !list.is_empty())
        .map(|list| format!("{lead}: {list}"))
}

fn some_of(mut findings: impl Iterator<Item = String>) -> String {
    let shown = findings.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
    match findings.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
