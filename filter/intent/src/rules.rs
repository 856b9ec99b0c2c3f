//! The funnel's first tier: regular expressions with named captures.

use std::collections::BTreeMap;

use regex::Regex;
use signalbox_protocol::understand::parts::{LoadError, Part, RulesPart};
use signalbox_protocol::understand::{Complexity, Priority};

use super::phrases::Phrases;
use super::signals;
use super::table::Table;
use super::text::Text;

/// The rules, and the words behind the complexity and priority signals.
#[derive(Debug, Default)]
pub struct Rules {
    rules: Vec<(String, Regex)>,
    cues: Phrases,
}

impl Rules {
    /// Loads the bundle's part.
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        let RulesPart { rules, cues } = RulesPart::decode(bytes)?;
        let rules = rules
            .into_iter()
            .map(|(intent, pattern)| Ok((intent, Regex::new(&pattern)?)));
        let rules = rules
            .collect::<Result<_, regex::Error>>()
            .map_err(|it| LoadError::Damaged(it.to_string()))?;
        Ok(Self {
            rules,
            cues: Phrases(Table(cues)),
        })
    }

    /// The intent and the named groups of the first rule that matches a rewritten query.
    pub fn find(&self, query: &str) -> Option<(&str, BTreeMap<String, String>)> {
        let (intent, pattern) = self
            .rules
            .iter()
            .find(|(_, pattern)| pattern.is_match(query))?;
        let groups = pattern.captures(query)?;
        let capture = |name: &str| Some((name.to_owned(), groups.name(name)?.as_str().to_owned()));
        Some((
            intent,
            pattern
                .capture_names()
                .flatten()
                .filter_map(capture)
                .collect(),
        ))
    }

    pub(super) fn signals(&self, query: &Text, message_bytes: usize) -> (Complexity, Priority) {
        signals::read(&self.cues, query.view(), message_bytes)
    }
}
