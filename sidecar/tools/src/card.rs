//! The searchable description of a tool.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use crate::json::entries;
use crate::words::{split_identifier, words};

const MIN_KEYWORD_CHARS: usize = 3;
const MAX_KEYWORDS: usize = 48;

/// What selection knows of a tool.
#[derive(Debug, Clone, Deserialize)]
pub struct Card {
    /// The tool's name.
    pub name: String,
    /// What it does and when to use it.
    #[serde(default)]
    pub description: String,
    /// Its JSON Schema.
    #[serde(default)]
    pub parameters: Value,
    /// Requests that call for it.
    #[serde(default)]
    pub examples: Vec<String>,
}

impl Card {
    /// The name, description and parameters as one text.
    pub(crate) fn text(&self) -> String {
        let mut text = format!("{}: {}", split_identifier(&self.name), self.description);
        for (name, schema) in entries(&self.parameters["properties"]) {
            let description = schema["description"].as_str().unwrap_or_default();
            text += &format!(" {}: {description}", split_identifier(name));
        }
        text
    }

    /// The words of the name and description, apart from single Chinese characters and the shortest
    /// others.
    pub(crate) fn keywords(&self) -> BTreeSet<String> {
        let text = format!("{} {}", split_identifier(&self.name), self.description);
        words(&text)
            .filter(|word| word.chars().count() >= MIN_KEYWORD_CHARS)
            .take(MAX_KEYWORDS)
            .collect()
    }
}
