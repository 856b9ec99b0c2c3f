//! Text with placeholders: `{argument}`, `{$tenant}`, `{$user}` and `{$credential}`. `{{` and `}}`
//! are braces.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::adapter::Request;

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{|\}\}|\{[^{}]+\}|[^{}]+|.").expect("a valid regex"));

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Template(Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Part {
    Text(String),
    Argument(String),
    Tenant,
    User,
    Credential,
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut parts = Vec::new();
        for token in TOKEN.find_iter(&text) {
            let part = match token.as_str() {
                "{" | "}" => {
                    return Err(
                        "a lone brace; write `{name}` for an argument and `{{` for a brace".into(),
                    );
                }
                "{{" => Part::Text("{".into()),
                "}}" => Part::Text("}".into()),
                "{$tenant}" => Part::Tenant,
                "{$user}" => Part::User,
                "{$credential}" => Part::Credential,
                token if token.starts_with('{') => {
                    Part::Argument(token.trim_matches(['{', '}']).into())
                }
                text => Part::Text(text.into()),
            };
            match (parts.last_mut(), part) {
                (Some(Part::Text(text)), Part::Text(more)) => text.push_str(&more),
                (_, part) => parts.push(part),
            }
        }
        Ok(Self(parts))
    }
}

impl Template {
    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| {
            if let Part::Argument(name) = part {
                Some(name.as_str())
            } else {
                None
            }
        })
    }

    /// The argument's name, if the template is one argument and nothing else.
    pub fn sole_argument(&self) -> Option<&str> {
        if let [Part::Argument(name)] = self.parts() {
            Some(name)
        } else {
            None
        }
    }

    /// The text before the first placeholder.
    pub fn prefix(&self) -> &str {
        if let Some(Part::Text(text)) = self.0.first() {
            text
        } else {
            ""
        }
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.parts(), [] | [Part::Text(_)])
    }

    /// The filled-in text, unless a value is absent.
    pub fn render(&self, request: &Request<'_>) -> Option<String> {
        self.0.iter().map(|part| part.text(request)).collect()
    }
}

impl Part {
    pub fn text<'a>(&'a self, request: &Request<'a>) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text.into()),
            Self::Argument(name) => request.argument(name).map(as_text),
            Self::Tenant => request.caller.tenant.as_deref().map(Cow::from),
            Self::User => request.caller.user.as_deref().map(Cow::from),
            Self::Credential => request.credential.map(Cow::from),
        }
    }
}

/// A string as it is, and anything else as JSON.
pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    value
        .as_str()
        .map_or_else(|| value.to_string().into(), Cow::from)
}
