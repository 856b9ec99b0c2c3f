//! The first tier: regular expressions with named captures.

use std::collections::BTreeMap;

use regex::Regex;
use signalbox_protocol::understand::parts::{LoadError, Part, RulesPart};

use crate::phrases::Phrases;
use crate::signals::Signals;
use crate::text::Text;

/// The rules, and the phrases behind the complexity and priority signals.
#[derive(Debug, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    cues: Phrases,
}

#[derive(Debug)]
struct Rule {
    intent: String,
    pattern: Regex,
}

/// A rule that matched.
#[derive(Debug)]
pub struct RuleMatch<'a> {
    /// The rule's intent.
    pub intent: &'a str,
    /// The named groups that took part in the match.
    pub captures: BTreeMap<String, String>,
}

impl Rules {
    /// Loads the bundle's part.
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        let part = RulesPart::decode(bytes)?;
        let mut rules = Vec::new();
        for (intent, pattern) in part.rules {
            let pattern =
                Regex::new(&pattern).map_err(|error| LoadError::Damaged(error.to_string()))?;
            rules.push(Rule { intent, pattern });
        }
        Ok(Self {
            rules,
            cues: Phrases::from_blob(part.cues),
        })
    }

    /// The first rule that matches a rewritten query.
    pub fn find(&self, query: &str) -> Option<RuleMatch<'_>> {
        let rule = self
            .rules
            .iter()
            .find(|rule| rule.pattern.is_match(query))?;
        let groups = rule.pattern.captures(query)?;
        let mut captures = BTreeMap::new();
        for name in rule.pattern.capture_names().flatten() {
            if let Some(group) = groups.name(name) {
                captures.insert(name.to_owned(), group.as_str().to_owned());
            }
        }
        Some(RuleMatch {
            intent: &rule.intent,
            captures,
        })
    }

    pub(crate) fn signals(&self, query: &Text, message_bytes: usize) -> Signals {
        Signals::detect(&self.cues, query.span(), message_bytes)
    }
}
