//! What an answer must pass before a client sees any of it.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::Flaw;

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

/// In code, `[0]` is an index.
static CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)```.*?```|`[^`\n]*`").expect("a valid pattern"));
static CITATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\[【]\^?([0-9]+(?:\s*[-–,，、]\s*[0-9]+)*)[\]】]").expect("a valid pattern")
});

/// What an answer must pass. On a route with `knowledge`, every citation must also name one of the
/// request's passages.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChecksConfig {
    /// Words and phrases that neither the answer nor its reasoning may hold, in any letter case.
    pub banned_terms: Vec<String>,
    /// The answer must cite a passage.
    pub require_citation: bool,
    /// The answer must be JSON that fits this schema.
    pub schema: Option<Value>,
    /// The answer may not hedge with a common English or Chinese phrase such as "I'm not sure".
    pub require_confidence: bool,
    /// More phrases that count as hedging.
    pub weak_phrases: Vec<String>,
    /// How often the same upstream is asked again, and told what was wrong.
    pub retries: u32,
    /// The upstream that is asked once after that.
    pub escalate: Option<String>,
}

impl Default for ChecksConfig {
    fn default() -> Self {
        let (banned_terms, weak_phrases, schema, escalate) = Default::default();
        let (require_citation, require_confidence) = (false, false);
        Self {
            banned_terms,
            require_citation,
            schema,
            require_confidence,
            weak_phrases,
            retries: 1,
            escalate,
        }
    }
}

/// Why an answer was held back.
#[derive(Debug, PartialEq, Eq)]
pub struct Failed {
    /// The check's name, for the client and for metrics.
    pub check: &'static str,
    /// What the model is told. It may quote the answer, and so never reaches the client.
    pub advice: String,
}

/// A route's checks, ready to run.
pub struct Checks {
    banned: Option<Regex>,
    weak: Option<Regex>,
    schema: Option<jsonschema::Validator>,
    require_citation: bool,
}

/// Matches any of `phrases`. Where a phrase begins or ends with a Latin letter or a digit, a word
/// must too.
fn any_of<'p>(key: &str, phrases: impl Iterator<Item = &'p str>) -> Result<Option<Regex>, Flaw> {
    let edge = |c: Option<char>| {
        if c.is_some_and(|c| c.is_ascii_alphanumeric()) {
            r"(?-u:\b)"
        } else {
            ""
        }
    };
    let mut patterns = Vec::new();
    for phrase in phrases.map(str::trim) {
        Flaw::unless(
            !phrase.is_empty(),
            key,
            "an empty phrase would fail every answer",
        )?;
        let words: Vec<_> = phrase.split_whitespace().map(regex::escape).collect();
        let body = words.join(r"\s+").replace('’', "'").replace('\'', "['’]");
        patterns.push(
            [
                edge(phrase.chars().next()),
                &body,
                edge(phrase.chars().last()),
            ]
            .concat(),
        );
    }
    let build = || {
        RegexBuilder::new(&patterns.join("|"))
            .case_insensitive(true)
            .size_limit(1 << 28)
            .build()
    };
    (!patterns.is_empty())
        .then(build)
        .transpose()
        .map_err(|error| Flaw::new(key, error))
}

fn strings(value: &Value, found: &mut String) {
    match value {
        Value::String(text) => found.extend([text, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| strings(item, found)),
        Value::Object(members) => members.iter().for_each(|(key, value)| {
            found.extend([key, "\n"]);
            strings(value, found);
        }),
        _ => {}
    }
}

/// What a reader sees of `text`: the strings in it if it is JSON, where escapes could hide a word.
fn prose(text: &str) -> String {
    let Some(json) = serde_json::from_str::<Value>(text)
        .ok()
        .filter(|json| !json.is_number())
    else {
        return text.to_owned();
    };
    let mut found = String::new();
    strings(&json, &mut found);
    if found.is_empty() {
        text.to_owned()
    } else {
        found
    }
}

impl Checks {
    /// Compiles `config`.
    pub fn new(config: &ChecksConfig) -> Result<Self, Flaw> {
        Flaw::unless(
            config.retries <= MAX_RETRIES,
            "checks/retries",
            format!("`retries` is at most {MAX_RETRIES}"),
        )?;
        let hedges = HEDGES.into_iter().filter(|_| config.require_confidence);
        let schema = config.schema.as_ref().map(|it| {
            jsonschema::options()
                .should_validate_formats(true)
                .build(it)
        });
        Ok(Self {
            banned: any_of(
                "checks/banned_terms",
                config.banned_terms.iter().map(String::as_str),
            )?,
            weak: any_of(
                "checks/weak_phrases",
                config.weak_phrases.iter().map(String::as_str).chain(hedges),
            )?,
            schema: schema
                .transpose()
                .map_err(|error| Flaw::new("checks/schema", format!("bad schema: {error}")))?,
            require_citation: config.require_citation,
        })
    }

    /// The checks that hold for anything a client is shown, be it an answer or not.
    pub fn screen(&self, text: &str) -> Result<(), Failed> {
        let Some(banned) = &self.banned else {
            return Ok(());
        };
        let prose = prose(text);
        match banned.find(&prose).or_else(|| banned.find(text)) {
            Some(term) => fail(
                "banned_terms",
                format!("Do not use the words {:?}.", term.as_str()),
            ),
            None => Ok(()),
        }
    }

    /// Checks an answer. `passages` is how many the model was shown, on a route with knowledge.
    /// Text that only leads up to a call need not be a whole answer.
    pub fn answer(
        &self,
        text: &str,
        passages: Option<usize>,
        is_final: bool,
    ) -> Result<(), Failed> {
        self.screen(text)?;
        let prose = prose(text);
        if let Some(phrase) = self.weak.as_ref().and_then(|weak| weak.find(&prose)) {
            return fail(
                "confidence",
                format!(
                    "Answer without hedging words such as {:?}.",
                    phrase.as_str()
                ),
            );
        }
        let outside_code = CODE.replace_all(&prose, " ");
        let lists = CITATION
            .captures_iter(&outside_code)
            .filter_map(|citation| citation.get(1));
        let numbers = lists.flat_map(|list| list.as_str().split(|c: char| !c.is_ascii_digit()));
        let cited: Vec<usize> = numbers
            .filter(|n| !n.is_empty())
            .map(|n| n.parse().unwrap_or(usize::MAX))
            .collect();
        if let Some(shown) =
            passages.filter(|shown| cited.iter().any(|number| !(1..=*shown).contains(number)))
        {
            return fail(
                "citations",
                format!("Cite only the passages that you were given. There are {shown}."),
            );
        }
        if !is_final {
            return Ok(());
        }
        if self.require_citation && (cited.is_empty() || passages.is_none()) {
            return fail(
                "require_citation",
                "Cite the passages that support the answer, like [1].".to_owned(),
            );
        }
        let Some(schema) = &self.schema else {
            return Ok(());
        };
        let json = serde_json::from_str(text)
            .or_else(|_| fail("schema", "Answer with JSON and nothing else.".into()))?;
        schema.validate(&json).or_else(|error| {
            fail(
                "schema",
                format!(
                    "The JSON must fit its schema. At `{}`: {}.",
                    error.instance_path(),
                    error.masked()
                ),
            )
        })
    }
}

fn fail<T>(check: &'static str, advice: String) -> Result<T, Failed> {
    Err(Failed { check, advice })
}
