//! Reads the labelled examples.

pub mod check;

use std::path::{Path, PathBuf};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use signalbox_files::{FileError, read_rows};
use signalbox_intent::Rewriter;

use crate::config::{FilesOr, IntentsConfig, OrderedMap};
use crate::error::{Error, Result};

/// A message, rewritten as the filter would rewrite it, and its intent.
#[derive(Debug, Clone, Serialize)]
pub struct Example {
    pub intent: String,
    pub text: String,
}

#[derive(Deserialize)]
struct Row {
    text: String,
    #[serde(deserialize_with = "deserialize_label")]
    label: String,
}

/// Takes a string or a number, since data sets often number their labels.
pub fn deserialize_label<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(label) => Ok(label),
        Value::Number(label) => Ok(label.to_string()),
        other => {
            let cause = format!("a label is a string, not {other}");
            Err(D::Error::custom(cause))
        }
    }
}

/// The config's examples. Each file that is read is added to `files`.
pub fn read(
    config: &IntentsConfig,
    rewriter: &Rewriter,
    base_dir: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<Vec<Example>> {
    let mut reader = Reader {
        config,
        rewriter,
        examples: Vec::new(),
    };
    match &config.examples {
        FilesOr::Inline(inline) => reader.read_inline(inline)?,
        FilesOr::Files(names) => {
            for name in &names.0 {
                let path = base_dir.join(name);
                reader.read_file(&path)?;
                files.push(path);
            }
        }
    }
    Ok(reader.examples)
}

struct Reader<'a> {
    config: &'a IntentsConfig,
    rewriter: &'a Rewriter,
    examples: Vec<Example>,
}

impl Reader<'_> {
    fn read_inline(&mut self, inline: &OrderedMap<Vec<String>>) -> Result<()> {
        for (label, texts) in inline.iter() {
            let pointer = format!("intents/examples/{label}");
            if texts.is_empty() {
                return Err(Error::config(pointer, "an intent needs examples"));
            }
            for text in texts {
                self.add(text, label)
                    .map_err(|cause| Error::config(&pointer, cause))?;
            }
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        let rows = read_rows::<Row>(path, &["text", "label"])?;
        if rows.is_empty() {
            return Err(FileError::new(path, "this file holds no examples").into());
        }
        for row in rows {
            self.add(&row.value.text, &row.value.label)
                .map_err(|cause| FileError::at(path, row.line, cause))?;
        }
        Ok(())
    }

    fn add(&mut self, text: &str, label: &str) -> Result<(), &'static str> {
        let text = self.rewriter.rewrite(text).into_string();
        if text.is_empty() {
            return Err("an example has no text");
        }
        let intent = self.config.intent_of(label).to_owned();
        if intent.is_empty() {
            return Err("an example has no label");
        }
        self.examples.push(Example { intent, text });
        Ok(())
    }
}
