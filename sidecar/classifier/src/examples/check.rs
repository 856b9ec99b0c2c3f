//! Finds mistakes in the examples and in their intents' names.

use std::collections::{BTreeSet, HashMap};

use signalbox_intent::Rules;

use super::Example;
use crate::error::{Error, Result};
use crate::findings;

/// Training takes time in proportion to the product of intents and examples.
const MAX_INTENTS: usize = 5_000;
const MAX_NAME_BYTES: usize = 128;

/// Intents' names travel in headers, and two that differ only in letter case are one, mistyped.
pub fn names(names: &BTreeSet<&str>) -> Result<()> {
    let count = names.len();
    if count > MAX_INTENTS {
        let cause = format!("there are {count} intents, and the most is {MAX_INTENTS}");
        return Err(Error::config("intents", cause));
    }
    let mut by_lowercase = HashMap::new();
    for name in names {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            let cause = format!(
                "{name:?} cannot name an intent: use one line of 1 to {MAX_NAME_BYTES} bytes"
            );
            return Err(Error::config("intents", cause));
        }
        if let Some(earlier) = by_lowercase.insert(name.to_lowercase(), name) {
            let cause = format!("the intents `{earlier}` and `{name}` differ only in letter case");
            return Err(Error::config("intents", cause));
        }
    }
    Ok(())
}

/// A rule comes before every model, so one that matches another intent's example would always
/// misroute it.
pub fn rules(examples: &[Example], rules: &Rules) -> Result<()> {
    let mut first_wrong_rule = None;
    let mut captured = Vec::new();
    for Example { intent, text } in examples {
        if let Some(rule) = rules.find(text)
            && rule.intent != intent
            && *first_wrong_rule.get_or_insert(rule.intent) == rule.intent
        {
            captured.push(format!("{text:?} (`{intent}`)"));
        }
    }
    let Some(rule) = first_wrong_rule else {
        return Ok(());
    };
    let cause = format!(
        "this rule captures other intents' examples: {}; narrow it, or correct their labels",
        findings::summarise(&captured)
    );
    Err(Error::config(format!("intents/rules/{rule}"), cause))
}

/// A warning of the texts that have two labels.
pub fn conflicting_labels(examples: &[Example]) -> Option<String> {
    let mut first_labels = HashMap::new();
    let mut conflicts = Vec::new();
    for Example { intent, text } in examples {
        let first = *first_labels.entry(text.to_lowercase()).or_insert(intent);
        if first != intent {
            conflicts.push(format!("{text:?} (`{first}` and `{intent}`)"));
        }
    }
    findings::warning("these examples have two labels", &conflicts)
}
