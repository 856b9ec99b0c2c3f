//! Builds a request in which arguments stay data: they cannot change the host, climb the path or
//! add a header.

use std::borrow::Cow;
use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};
use url::Url;

use super::encode::{Pairs, encode_body, encode_parameter, join};
use crate::adapter::Request;
use crate::descriptor::http::{Body, Http};
use crate::descriptor::template::{Part, Template};
use crate::failure::Failure;
use crate::status::Status;
use crate::validate::Problem;

/// Everything but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

pub(super) fn build(config: &Http, request: &Request<'_>) -> Result<reqwest::Request, Failure> {
    let default_body = Body::default();
    let body = config.body.as_ref().unwrap_or(&default_body);

    // Arguments that no placeholder takes go in the body if they can, and else in the query.
    let mut unplaced = request.arguments.clone();
    unplaced.retain(|name, _| !config.has_placeholder_for(name));
    let content = if !config.has_body() {
        None
    } else if let Some(name) = &body.argument {
        unplaced.shift_remove(name);
        request.argument(name).map(Cow::Borrowed)
    } else {
        Some(Cow::Owned(std::mem::take(&mut unplaced).into()))
    };

    let mut url = render_url(&config.url, request)?;
    let query = render_query(config, request, &url, &unplaced)?;
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }

    let mut headers = render_headers(&config.headers, request)?;
    set_default(&mut headers, ACCEPT, "application/json, */*;q=0.5");
    if let Some(key) = request.idempotency_key {
        set_default(&mut headers, IDEMPOTENCY_KEY, key);
    }
    if let Some(traceparent) = &request.caller.traceparent {
        set_default(&mut headers, TRACEPARENT, traceparent);
    }

    let mut outgoing = reqwest::Request::new(config.method.into(), url);
    if let Some(content) = content {
        let encoded = encode_body(body, &content);
        let media_type = body.content_type.as_deref().unwrap_or(&encoded.media_type);
        set_default(&mut headers, CONTENT_TYPE, media_type);
        *outgoing.body_mut() = Some(encoded.text.into());
    } else if config.method.expects_a_body() {
        set_default(&mut headers, CONTENT_LENGTH, "0");
    }
    *outgoing.headers_mut() = headers;
    Ok(outgoing)
}

/// Sets a header, unless the descriptor has set it or the value is not valid.
fn set_default(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.entry(name).or_insert(value);
    }
}

fn render_url(template: &Template, request: &Request<'_>) -> Result<Url, Failure> {
    let mut url = String::new();
    for part in template.parts() {
        let text = match part {
            Part::Text(text) => {
                url.push_str(text);
                continue;
            }
            Part::Argument(name) => request
                .argument(name)
                .map_or_default(|value| join(value, ",")),
            _ => request.render_part(part).unwrap_or_default(),
        };
        let is_in_path = !url.contains('?');
        if is_in_path && leaves_its_segment(&text) {
            let expected = "a path segment that is not empty and has no `.` or `..` step";
            return Err(unsendable(part, request, expected));
        }
        url.extend(utf8_percent_encode(&text, ESCAPED));
    }
    Url::parse(&url).map_err(|_| {
        Failure::not_sent(Status::InvalidArguments, "The arguments do not make a URL.")
    })
}

/// Slashes are escaped, but some servers decode them, even twice, before they resolve `..`.
fn leaves_its_segment(text: &str) -> bool {
    let decoded = percent_decode_str(text).decode_utf8_lossy();
    decoded.trim_matches(['/', '\\']).is_empty() || decoded.split(['/', '\\']).any(is_dot_segment)
}

fn is_dot_segment(segment: &str) -> bool {
    matches!(segment.split(';').next(), Some("." | ".."))
}

/// An argument that is sent in the query.
struct QueryArgument<'a> {
    name: &'a str,
    value: &'a Value,
    /// Whether the descriptor itself gives the argument this name.
    owns_name: bool,
}

fn render_query(
    config: &Http,
    request: &Request<'_>,
    url: &Url,
    unplaced: &Map<String, Value>,
) -> Result<Pairs, Failure> {
    let mut pairs = Pairs::new();
    let mut arguments = Vec::new();
    for (name, template) in &config.query {
        if let Some(argument) = template.sole_argument() {
            if let Some(value) = request.argument(argument) {
                arguments.push(QueryArgument {
                    name,
                    value,
                    owns_name: true,
                });
            }
        } else if let Some(text) = request.render(template) {
            pairs.push((name.clone(), text));
        }
    }
    for (name, value) in unplaced {
        arguments.push(QueryArgument {
            name,
            value,
            owns_name: request.is_bound(name),
        });
    }

    for argument in arguments {
        let style = config
            .styles
            .get(argument.name)
            .copied()
            .unwrap_or_default();
        for (key, text) in encode_parameter(style, argument.name, argument.value) {
            // A name that the model chose must not repeat one that the descriptor sets: the server
            // might believe it.
            let is_own = argument.owns_name && key == argument.name;
            if !is_own && is_reserved(&key, config, request, url) {
                let expected = format!("nothing named `{key}`");
                return Err(Problem::wrong(argument.name, argument.value, expected).into());
            }
            pairs.push((key, text));
        }
    }
    Ok(pairs)
}

/// Whether the descriptor sets a query parameter of this name, in any case.
fn is_reserved(name: &str, config: &Http, request: &Request<'_>, url: &Url) -> bool {
    let mut declared = config
        .query
        .keys()
        .chain(request.tool.descriptor.bind.keys());
    declared.any(|key| key.eq_ignore_ascii_case(name))
        || url
            .query_pairs()
            .any(|(key, _)| key.eq_ignore_ascii_case(name))
}

pub(in crate::adapter) fn render_headers(
    templates: &BTreeMap<String, Template>,
    request: &Request<'_>,
) -> Result<HeaderMap, Failure> {
    let mut headers = HeaderMap::new();
    for (name, template) in templates {
        let Ok(name) = HeaderName::try_from(name) else {
            continue;
        };
        let Some(text) = request.render(template) else {
            continue;
        };
        let Ok(mut value) = HeaderValue::from_bytes(text.as_bytes()) else {
            return Err(invalid_header(template, request));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn invalid_header(template: &Template, request: &Request<'_>) -> Failure {
    let culprit = template.parts().iter().find(|part| {
        let text = request.render_part(part).unwrap_or_default();
        text.contains(char::is_control)
    });
    let expected = "text with no line break or control character";
    unsendable(culprit.unwrap_or(&Part::Credential), request, expected)
}

/// Blames the argument if the model set it. Identities and credentials are not shown to the model.
fn unsendable(part: &Part, request: &Request<'_>, expected: &str) -> Failure {
    match part {
        Part::Argument(name) if !request.is_bound(name) => request.invalid_argument(name, expected),
        _ => Failure::not_sent(
            Status::Denied,
            "This caller's identity or credential cannot be sent to the tool.",
        ),
    }
}
