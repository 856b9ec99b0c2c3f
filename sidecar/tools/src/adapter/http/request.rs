//! Builds a request in which arguments stay data: they cannot change the host, climb the path or
//! add a header.

use std::{borrow::Cow, collections::BTreeMap};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};
use url::{Url, form_urlencoded};

use super::{Body, Format, Http, Style};
use crate::{
    Status,
    adapter::Request,
    failure::Failure,
    template::{Part, Template, as_text},
    validate::Problem,
};

/// Everything but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

type Pairs = Vec<(String, String)>;

impl Http {
    pub(super) fn build(&self, request: &Request<'_>) -> Result<reqwest::Request, Failure> {
        let default_body = Body::default();
        let body = self
            .has_body()
            .then(|| self.body.as_ref().unwrap_or(&default_body));
        let whole_body = body.and_then(|body| body.argument.as_deref());
        let mut rest = request.arguments.clone();
        rest.retain(|name, _| !self.places(name) && Some(name.as_str()) != whole_body);
        let content = match whole_body {
            Some(name) => request.argument(name).map(Cow::Borrowed),
            None => body.map(|_| Cow::Owned(std::mem::take(&mut rest).into())),
        };

        let mut built =
            reqwest::Request::new(self.method.into(), self.url_with_query(request, &rest)?);
        let mut headers = render_headers(&self.headers, request)?;
        let mut offer = |name: HeaderName, value: Option<&str>| {
            if let Some(value) = value.and_then(|value| HeaderValue::from_str(value).ok()) {
                headers.entry(name).or_insert(value);
            }
        };
        offer(ACCEPT, Some("application/json, */*;q=0.5"));
        offer(
            const { HeaderName::from_static("idempotency-key") },
            request.idempotency_key,
        );
        offer(
            const { HeaderName::from_static("traceparent") },
            request.caller.traceparent.as_deref(),
        );
        if let Some((body, content)) = body.zip(content) {
            let (media_type, bytes) = body.encode(&content);
            offer(
                CONTENT_TYPE,
                Some(body.content_type.as_deref().unwrap_or(&media_type)),
            );
            *built.body_mut() = Some(bytes.into());
        } else if self.method.expects_a_body() {
            offer(CONTENT_LENGTH, Some("0"));
        }
        *built.headers_mut() = headers;
        Ok(built)
    }

    fn url_with_query(
        &self,
        request: &Request<'_>,
        rest: &Map<String, Value>,
    ) -> Result<Url, Failure> {
        let mut url = self.render_url(request)?;
        let mut pairs = Pairs::new();
        let mut arguments: Vec<(&str, &Value, bool)> = Vec::new();
        for (name, template) in &self.query {
            match template.sole_argument() {
                Some(argument) => arguments.extend(
                    request
                        .argument(argument)
                        .map(|value| (&**name, value, true)),
                ),
                None => pairs.extend(template.render(request).map(|text| (name.clone(), text))),
            }
        }
        arguments.extend(
            rest.iter()
                .map(|(name, value)| (&**name, value, request.tool.spec.bind.contains_key(name))),
        );

        // A name that the model chose must not repeat one that the descriptor sets: the server
        // might believe it.
        let is_taken = |name: &str| {
            let mut declared = self.query.keys().chain(request.tool.spec.bind.keys());
            declared.any(|taken| taken.eq_ignore_ascii_case(name))
                || url
                    .query_pairs()
                    .any(|(taken, _)| taken.eq_ignore_ascii_case(name))
        };
        for (name, value, owns_name) in arguments {
            let written = self
                .styles
                .get(name)
                .copied()
                .unwrap_or_default()
                .write(name, value);
            if let Some((clash, _)) = written
                .iter()
                .find(|(key, _)| !(owns_name && key == name) && is_taken(key))
            {
                return Err(Problem::wrong(name, value, format!("nothing named `{clash}`")).into());
            }
            pairs.extend(written);
        }
        if !pairs.is_empty() {
            url.query_pairs_mut().extend_pairs(pairs);
        }
        Ok(url)
    }

    fn render_url(&self, request: &Request<'_>) -> Result<Url, Failure> {
        let mut url = String::new();
        for part in self.url.parts() {
            if let Part::Text(text) = part {
                url.push_str(text);
                continue;
            }
            let text = match part {
                Part::Argument(name) => request.argument(name).map(|value| joined(value, ",")),
                _ => part.text(request),
            };
            let text = text.unwrap_or_default();
            if !url.contains('?') && leaves_its_segment(&text) {
                return Err(unsendable(
                    part,
                    request,
                    "a path segment that is not empty and has no `.` or `..` step",
                ));
            }
            url.extend(utf8_percent_encode(&text, ESCAPED));
        }
        Url::parse(&url).map_err(|_| {
            Failure::not_sent(Status::InvalidArguments, "The arguments do not make a URL.")
        })
    }
}

/// Slashes are escaped, but some servers decode them, even twice, before they resolve `..`.
fn leaves_its_segment(text: &str) -> bool {
    let decoded = percent_decode_str(text).decode_utf8_lossy();
    let is_step = |step: &str| matches!(step.split(';').next(), Some("." | ".."));
    decoded.trim_matches(['/', '\\']).is_empty() || decoded.split(['/', '\\']).any(is_step)
}

pub(crate) fn render_headers(
    templates: &BTreeMap<String, Template>,
    request: &Request<'_>,
) -> Result<HeaderMap, Failure> {
    let mut headers = HeaderMap::new();
    for (name, template) in templates {
        let (Ok(name), Some(text)) = (HeaderName::try_from(name), template.render(request)) else {
            continue;
        };
        let mut value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| {
            let has_control = |part: &&Part| {
                part.text(request)
                    .is_some_and(|text| text.contains(char::is_control))
            };
            let part = template
                .parts()
                .iter()
                .find(has_control)
                .unwrap_or(&Part::Credential);
            unsendable(
                part,
                request,
                "text with no line break or control character",
            )
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// Blames the argument if the model set it. Identities and credentials are not shown to the model.
fn unsendable(part: &Part, request: &Request<'_>, expected: &str) -> Failure {
    match part {
        Part::Argument(name) if !request.tool.spec.bind.contains_key(name) => Problem::wrong(
            name,
            request.argument(name).unwrap_or(&Value::Null),
            expected,
        )
        .into(),
        _ => Failure::not_sent(
            Status::Denied,
            "This caller's identity or credential cannot be sent to the tool.",
        ),
    }
}

/// A list's items, or an object's names and values, with `separator` between them.
fn joined<'a>(value: &'a Value, separator: &str) -> Cow<'a, str> {
    let texts: Vec<Cow<'_, str>> = match value {
        Value::Array(items) => items.iter().map(as_text).collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, value)| [name.into(), as_text(value)])
            .collect(),
        scalar => return as_text(scalar),
    };
    texts.join(separator).into()
}

impl Style {
    fn write(self, name: &str, value: &Value) -> Pairs {
        let one = |text: Cow<'_, str>| vec![(name.to_owned(), text.into_owned())];
        match (self, value) {
            (_, Value::Null) => Pairs::new(),
            (Self::Json, _) => one(value.to_string().into()),
            (Self::Comma, _) => one(joined(value, ",")),
            (Self::Space, _) => one(joined(value, " ")),
            (Self::Pipe, _) => one(joined(value, "|")),
            (_, Value::Array(items)) => items.iter().flat_map(|item| one(as_text(item))).collect(),
            (Self::Explode, Value::Object(fields)) => fields
                .iter()
                .flat_map(|(field, value)| Self::Repeat.write(field, value))
                .collect(),
            (Self::Deep, Value::Object(fields)) => fields
                .iter()
                .flat_map(|(field, value)| self.write(&format!("{name}[{field}]"), value))
                .collect(),
            _ => one(as_text(value)),
        }
    }
}

impl Body {
    /// The media type and the content.
    fn encode(&self, content: &Value) -> (Cow<'static, str>, String) {
        let fields = || Style::Explode.write("value", content);
        match self.format {
            Format::Json => ("application/json".into(), content.to_string()),
            Format::Text | Format::Empty => (
                "text/plain; charset=utf-8".into(),
                as_text(content).into_owned(),
            ),
            Format::Form => {
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(fields())
                    .finish();
                ("application/x-www-form-urlencoded".into(), form)
            }
            Format::Multipart => {
                // No content can hold its own hash, so none can end its part early.
                let boundary = crate::digest::digest([content]).to_hex();
                let parts = fields().into_iter().map(|(name, text)| {
                    let quoted = name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
                    let file =
                        if self.files.contains(&name) { format!("; filename=\"{quoted}\"") } else { String::new() };
                    format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{quoted}\"{file}\r\n\r\n{text}\r\n")
                });
                let form = parts.chain([format!("--{boundary}--\r\n")]).collect();
                (
                    format!("multipart/form-data; boundary={boundary}").into(),
                    form,
                )
            }
        }
    }
}
