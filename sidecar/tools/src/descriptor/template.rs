//! Text with placeholders: `{argument}`, `{$tenant}`, `{$user}` and `{$credential}`. `{{` and `}}`
//! are braces.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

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

impl Part {
    fn parse(token: &str) -> Result<Self, &'static str> {
        match token {
            "{" | "}" => Err("a lone brace; write `{name}` for an argument and `{{` for a brace"),
            "{{" => Ok(Self::Text("{".into())),
            "}}" => Ok(Self::Text("}".into())),
            "{$tenant}" => Ok(Self::Tenant),
            "{$user}" => Ok(Self::User),
            "{$credential}" => Ok(Self::Credential),
            _ if token.starts_with('{') => {
                Ok(Self::Argument(token.trim_matches(['{', '}']).into()))
            }
            _ => Ok(Self::Text(token.into())),
        }
    }
}

impl TryFrom<String> for Template {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut parts = Vec::new();
        for token in TOKEN.find_iter(&text) {
            match (parts.last_mut(), Part::parse(token.as_str())?) {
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

    /// The names of the arguments that it takes.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Argument(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The argument's name, if the template is one argument and nothing else.
    pub fn sole_argument(&self) -> Option<&str> {
        match self.parts() {
            [Part::Argument(name)] => Some(name),
            _ => None,
        }
    }

    /// The text before the first placeholder.
    pub fn prefix(&self) -> &str {
        match self.parts() {
            [Part::Text(text), ..] => text,
            _ => "",
        }
    }

    /// Whether it has no placeholder.
    pub fn is_literal(&self) -> bool {
        matches!(self.parts(), [] | [Part::Text(_)])
    }
}

/// A template with its place in the descriptor, for error messages.
pub(super) struct Located<'a> {
    pub pointer: String,
    pub template: &'a Template,
}

impl<'a> Located<'a> {
    pub fn new(pointer: impl Into<String>, template: &'a Template) -> Self {
        Self {
            pointer: pointer.into(),
            template,
        }
    }

    /// Each template of the map at `pointer`.
    pub fn in_map(
        pointer: &str,
        map: &'a BTreeMap<String, Template>,
    ) -> impl Iterator<Item = Self> {
        map.iter()
            .map(move |(name, template)| Self::new(format!("{pointer}/{name}"), template))
    }
}
