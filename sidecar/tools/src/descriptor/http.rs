//! A descriptor's `http:` section.

use std::collections::BTreeMap;

use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::Descriptor;
use super::error::{DescriptorError, ensure};
use super::template::{Located, Part, Template};

/// Headers that decide where a request goes or where it ends.
const FRAMING_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];
const MIN_POLL_INTERVAL_MS: u32 = 10;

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
    pub styles: BTreeMap<String, Style>,
    /// Headers. One whose argument is absent is left out.
    #[serde(default)]
    pub headers: BTreeMap<String, Template>,
    /// Arguments that no placeholder takes go in the body: by default JSON for POST, PUT and PATCH.
    /// Without a body they go in the query.
    pub body: Option<Body>,
    /// How a 202 is followed.
    #[serde(default)]
    pub poll: Poll,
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
    pub fn expects_a_body(self) -> bool {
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
pub(crate) enum Style {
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
    pub format: Format,
    /// The one argument that is the whole body. The others then go in the query.
    pub argument: Option<String>,
    /// Replaces the format's usual media type.
    pub content_type: Option<String>,
    /// The fields of a multipart body that are sent as files.
    pub files: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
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
pub(crate) struct Poll {
    /// Whether the `Location` of a 202 is polled. If not, the call returns as pending.
    pub enabled: bool,
    /// The pause between polls, unless `Retry-After` gives one.
    pub interval_ms: u32,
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

impl Poll {
    /// Whether a 200 with this body says that the job is still running.
    pub fn is_unfinished(&self, body: &Value) -> bool {
        self.unfinished
            .iter()
            .any(|(field, values)| values.contains(&body[field]))
    }
}

impl Http {
    /// Whether a placeholder takes this argument.
    pub fn has_placeholder_for(&self, argument: &str) -> bool {
        self.query
            .values()
            .chain(self.headers.values())
            .chain([&self.url])
            .flat_map(Template::arguments)
            .any(|name| name == argument)
    }

    pub fn has_body(&self) -> bool {
        match &self.body {
            Some(body) => body.format != Format::Empty,
            None => self.method.expects_a_body(),
        }
    }

    pub(super) fn templates(&self) -> Vec<Located<'_>> {
        Located::in_map("http/query", &self.query)
            .chain(Located::in_map("http/headers", &self.headers))
            .chain([Located::new("http/url", &self.url)])
            .collect()
    }

    pub(super) fn check(&self, descriptor: &Descriptor) -> Result<(), DescriptorError> {
        self.check_url(descriptor)?;
        check_headers(&self.headers, "http/headers")?;
        ensure(
            self.poll.interval_ms >= MIN_POLL_INTERVAL_MS,
            "http/poll/interval_ms",
            format!("`interval_ms` must be at least {MIN_POLL_INTERVAL_MS}"),
        )?;
        let Some(body) = &self.body else {
            return Ok(());
        };
        match &body.argument {
            Some(name) => descriptor.ensure_argument(name, "http/body/argument"),
            None => ensure(
                body.format != Format::Text,
                "http/body",
                "a text body needs `argument`",
            ),
        }
    }

    fn check_url(&self, descriptor: &Descriptor) -> Result<(), DescriptorError> {
        let pointer = "http/url";
        check_origin(&self.url, pointer)?;
        let has_fragment = self
            .url
            .parts()
            .iter()
            .any(|part| matches!(part, Part::Text(text) if text.contains('#')));
        ensure(
            !has_fragment,
            pointer,
            "what follows `#` is never sent; write `%23`",
        )?;
        for name in self.url.arguments() {
            let cause = format!(
                "`{name}` is in the URL, so it must be required; an optional one goes under `query`"
            );
            ensure(descriptor.requires(name), pointer, cause)?;
        }
        Ok(())
    }
}

/// Checks that scheme, host and port are all written out before the first placeholder.
pub(super) fn check_origin(url: &Template, pointer: &str) -> Result<(), DescriptorError> {
    let after_scheme = url.prefix().split_once("://").map(|(_, rest)| rest);
    let ends_origin = after_scheme.is_some_and(|rest| rest.contains(['/', '?']));
    ensure(
        url.is_literal() || ends_origin,
        pointer,
        "a placeholder cannot stand in a URL's host or port",
    )?;
    let origin = Url::parse(url.prefix())
        .map_err(|error| DescriptorError::new(pointer, format!("this is not a URL: {error}")))?;
    let has_host = after_scheme.is_some_and(|rest| !rest.starts_with(['/', '\\', '?']));
    ensure(
        has_host && matches!(origin.scheme(), "http" | "https"),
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
) -> Result<(), DescriptorError> {
    for (name, value) in headers {
        let pointer = format!("{pointer}/{name}");
        let name = HeaderName::try_from(name)
            .map_err(|_| DescriptorError::new(&pointer, format!("`{name}` is no header name")))?;
        let is_safe = value.is_literal() || !FRAMING_HEADERS.contains(&name.as_str());
        let cause = format!("a placeholder cannot stand in the `{name}` header");
        ensure(is_safe, &pointer, cause)?;
    }
    Ok(())
}
