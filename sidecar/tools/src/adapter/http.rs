//! Calls an HTTP endpoint.

mod exchange;
mod request;

use std::collections::BTreeMap;

use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

pub(crate) use self::{
    exchange::{read_capped, refusal},
    request::render_headers,
};
use super::entries;
use crate::{
    Descriptor,
    descriptor::{Flaw, ensure},
    template::{Part, Template},
};

/// Headers that decide where a request goes or where it ends.
const FRAMING_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Http {
    #[serde(default)]
    pub method: Method,
    /// Placeholders may stand in the path and the query, never in the host.
    pub url: Template,
    /// Query parameters. One whose argument is absent is left out.
    #[serde(default)]
    pub query: BTreeMap<String, Template>,
    /// How the query parameters named write a list or an object.
    #[serde(default)]
    styles: BTreeMap<String, Style>,
    /// Headers. One whose argument is absent is left out.
    #[serde(default)]
    pub headers: BTreeMap<String, Template>,
    /// Arguments that no placeholder takes go in the body: by default JSON for POST, PUT and PATCH.
    /// Without a body they go in the query.
    pub body: Option<Body>,
    /// How a 202 is followed.
    #[serde(default)]
    poll: Poll,
    /// The URL or file of the OpenAPI document that `signalbox tool drift` compares the tool with.
    pub openapi: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Method {
    #[default]
    #[serde(alias = "get")]
    Get,
    #[serde(alias = "head")]
    Head,
    #[serde(alias = "options")]
    Options,
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
}

impl Method {
    fn expects_a_body(self) -> bool {
        matches!(self, Self::Post | Self::Put | Self::Patch)
    }

    /// POST is left out: searches use it too, so there `idempotent` decides.
    pub fn is_write(self) -> bool {
        matches!(self, Self::Put | Self::Patch | Self::Delete)
    }
}

impl From<Method> for reqwest::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Get => Self::GET,
            Method::Head => Self::HEAD,
            Method::Options => Self::OPTIONS,
            Method::Post => Self::POST,
            Method::Put => Self::PUT,
            Method::Patch => Self::PATCH,
            Method::Delete => Self::DELETE,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Style {
    /// `tag=a&tag=b` for a list, and JSON for an object.
    #[default]
    Repeat,
    /// As `repeat`, but each field of an object is a parameter of its own.
    Explode,
    /// `tag=a,b`
    Comma,
    /// `tag=a b`
    Space,
    /// `tag=a|b`
    Pipe,
    /// `filter[colour]=red`
    Deep,
    /// JSON, whatever the value.
    Json,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Body {
    format: Format,
    /// The one argument that is the whole body. The others then go in the query.
    pub argument: Option<String>,
    /// Replaces the format's usual media type.
    content_type: Option<String>,
    /// The fields of a multipart body that are sent as files.
    files: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Form,
    Multipart,
    Text,
    /// No body, whatever the method.
    Empty,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct Poll {
    /// Whether the `Location` of a 202 is polled. If not, the call returns as pending.
    enabled: bool,
    /// The pause between polls, unless `Retry-After` gives one.
    interval_ms: u32,
    /// Field values that mean "not finished" in a 200: `{state: [queued, running]}`.
    #[serde(rename = "while")]
    unfinished: BTreeMap<String, Vec<Value>>,
}

impl Default for Poll {
    fn default() -> Self {
        Self {
            enabled: true,
            interval_ms: 200,
            unfinished: BTreeMap::new(),
        }
    }
}

impl Http {
    pub(super) fn templates(&self) -> Vec<(String, &Template)> {
        let maps = entries("http/query", &self.query).chain(entries("http/headers", &self.headers));
        maps.chain([("http/url".to_owned(), &self.url)]).collect()
    }

    pub(super) fn check(&self, spec: &Descriptor) -> Result<(), Flaw> {
        check_origin(&self.url, "http/url")?;
        let has_fragment = self
            .url
            .parts()
            .iter()
            .any(|part| matches!(part, Part::Text(text) if text.contains('#')));
        ensure(
            !has_fragment,
            "http/url",
            "what follows `#` is never sent; write `%23`",
        )?;
        for name in self.url.arguments() {
            let cause = format!(
                "`{name}` is in the URL, so it must be required; an optional one goes under `query`"
            );
            ensure(spec.requires(name), "http/url", cause)?;
        }
        check_headers(&self.headers, "http/headers")?;
        ensure(
            self.poll.interval_ms >= 10,
            "http/poll/interval_ms",
            "`interval_ms` must be at least 10",
        )?;
        match &self.body {
            Some(Body {
                argument: Some(name),
                ..
            }) => spec.ensure_argument(name, "http/body/argument"),
            Some(body) => ensure(
                body.format != Format::Text,
                "http/body",
                "a text body needs `argument`",
            ),
            None => Ok(()),
        }
    }

    /// Whether a placeholder takes this argument.
    pub fn places(&self, argument: &str) -> bool {
        let templates = self
            .query
            .values()
            .chain(self.headers.values())
            .chain([&self.url]);
        templates
            .flat_map(Template::arguments)
            .any(|name| name == argument)
    }

    pub fn has_body(&self) -> bool {
        self.body
            .as_ref()
            .map_or(self.method.expects_a_body(), |body| {
                body.format != Format::Empty
            })
    }
}

/// Checks that scheme, host and port are all written out before the first placeholder.
pub(super) fn check_origin(url: &Template, pointer: &str) -> Result<(), Flaw> {
    let ends_origin = url
        .prefix()
        .split_once("://")
        .is_some_and(|(_, rest)| rest.contains(['/', '?']));
    ensure(
        url.is_literal() || ends_origin,
        pointer,
        "a placeholder cannot stand in a URL's host or port",
    )?;
    let origin = Url::parse(url.prefix())
        .map_err(|error| Flaw::new(pointer, format!("this is not a URL: {error}")))?;
    let has_host = url
        .prefix()
        .split_once("://")
        .is_some_and(|(_, rest)| !rest.starts_with(['/', '\\', '?']));
    ensure(
        has_host && ["http", "https"].contains(&origin.scheme()),
        pointer,
        "the URL must start `http(s)://host`",
    )?;
    ensure(
        origin.password().is_none(),
        pointer,
        "a URL holds no password; send `{$credential}` in a header",
    )
}

pub(super) fn check_headers(
    headers: &BTreeMap<String, Template>,
    pointer: &str,
) -> Result<(), Flaw> {
    headers.iter().try_for_each(|(name, value)| {
        let pointer = format!("{pointer}/{name}");
        let name = HeaderName::try_from(name)
            .map_err(|_| Flaw::new(&pointer, format!("`{name}` is no header name")))?;
        let is_safe = value.is_literal() || !FRAMING_HEADERS.contains(&name.as_str());
        ensure(
            is_safe,
            &pointer,
            format!("a placeholder cannot stand in the `{name}` header"),
        )
    })
}
