//! What an answer must pass before a client sees any of it.

mod config;
mod text;

use jsonschema::Validator;
use regex::Regex;
use serde_json::Value;

pub use self::config::ChecksConfig;
use self::text::{cited_numbers, compile_phrases, visible_text};
use crate::error::Flaw;

/// What `require_confidence` refuses.
const HEDGES: [&str; 14] = [
    "I'm not sure",
    "I am not sure",
    "I'm not certain",
    "I am not certain",
    "I don't know",
    "I do not know",
    "I can't be sure",
    "I cannot be sure",
    "my best guess",
    "我不确定",
    "不太确定",
    "我不知道",
    "我不清楚",
    "我猜",
];
const MAX_RETRIES: u32 = 5;

/// Why an answer was held back.
#[derive(Debug, PartialEq, Eq)]
pub struct CheckFailure {
    /// The check's name, for the client and for metrics.
    pub check: &'static str,
    /// What the model is told. It may quote the answer, and so never reaches the client.
    pub advice: String,
}

impl CheckFailure {
    fn new(check: &'static str, advice: impl Into<String>) -> Self {
        Self {
            check,
            advice: advice.into(),
        }
    }
}

/// A route's checks, ready to run.
pub struct Checks {
    banned_terms: Option<Regex>,
    hedges: Option<Regex>,
    schema: Option<Validator>,
    require_citation: bool,
}

impl Checks {
    /// Compiles `config`.
    pub fn new(config: &ChecksConfig) -> Result<Self, Flaw> {
        if config.retries > MAX_RETRIES {
            let cause = format!("`retries` is at most {MAX_RETRIES}");
            return Err(Flaw::new("checks/retries", cause));
        }
        let banned_terms = config.banned_terms.iter().map(String::as_str);
        let mut hedges: Vec<_> = config.weak_phrases.iter().map(String::as_str).collect();
        if config.require_confidence {
            hedges.extend(HEDGES);
        }
        Ok(Self {
            banned_terms: compile_phrases("checks/banned_terms", banned_terms)?,
            hedges: compile_phrases("checks/weak_phrases", hedges.into_iter())?,
            schema: config.schema.as_ref().map(compile_schema).transpose()?,
            require_citation: config.require_citation,
        })
    }

    /// The check that holds for anything a client is shown, be it an answer or not.
    pub fn check_banned_terms(&self, text: &str) -> Result<(), CheckFailure> {
        let Some(banned_terms) = &self.banned_terms else {
            return Ok(());
        };
        let visible = visible_text(text);
        let Some(term) = banned_terms
            .find(&visible)
            .or_else(|| banned_terms.find(text))
        else {
            return Ok(());
        };
        let advice = format!("Do not use the words {:?}.", term.as_str());
        Err(CheckFailure::new("banned_terms", advice))
    }

    /// Checks an answer. `passages_shown` is absent on a route without knowledge. Text that only
    /// leads up to a call is not final, and need not be a whole answer.
    pub fn check_answer(
        &self,
        text: &str,
        passages_shown: Option<usize>,
        is_final: bool,
    ) -> Result<(), CheckFailure> {
        self.check_banned_terms(text)?;
        let visible = visible_text(text);
        self.check_confidence(&visible)?;
        let cited = cited_numbers(&visible);
        if let Some(shown) = passages_shown
            && cited.iter().any(|number| !(1..=shown).contains(number))
        {
            let advice = format!("Cite only the passages that you were given. There are {shown}.");
            return Err(CheckFailure::new("citations", advice));
        }
        if !is_final {
            return Ok(());
        }
        if self.require_citation && (cited.is_empty() || passages_shown.is_none()) {
            let advice = "Cite the passages that support the answer, like [1].";
            return Err(CheckFailure::new("require_citation", advice));
        }
        self.check_schema(text)
    }

    fn check_confidence(&self, text: &str) -> Result<(), CheckFailure> {
        let Some(hedge) = self.hedges.as_ref().and_then(|hedges| hedges.find(text)) else {
            return Ok(());
        };
        let advice = format!("Answer without hedging words such as {:?}.", hedge.as_str());
        Err(CheckFailure::new("confidence", advice))
    }

    fn check_schema(&self, text: &str) -> Result<(), CheckFailure> {
        let Some(schema) = &self.schema else {
            return Ok(());
        };
        let json: Value = serde_json::from_str(text)
            .map_err(|_| CheckFailure::new("schema", "Answer with JSON and nothing else."))?;
        schema.validate(&json).map_err(|error| {
            let advice = format!(
                "The JSON must fit its schema. At `{}`: {}.",
                error.instance_path(),
                error.masked()
            );
            CheckFailure::new("schema", advice)
        })
    }
}

fn compile_schema(schema: &Value) -> Result<Validator, Flaw> {
    jsonschema::options()
        .should_validate_formats(true)
        .build(schema)
        .map_err(|error| Flaw::new("checks/schema", format!("bad schema: {error}")))
}
