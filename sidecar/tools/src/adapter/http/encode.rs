//! Writes JSON values as query parameters and request bodies.

use std::borrow::Cow;

use serde_json::Value;
use url::form_urlencoded;

use crate::descriptor::http::{Body, Format, Style};
use crate::digest::digest;
use crate::json::as_text;

/// The names and values of a query or a form.
pub(super) type Pairs = Vec<(String, String)>;

pub(super) struct EncodedBody {
    pub media_type: Cow<'static, str>,
    pub text: String,
}

/// A list's items, or an object's names and values, with `separator` between them.
pub(super) fn join<'a>(value: &'a Value, separator: &str) -> Cow<'a, str> {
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

pub(super) fn encode_parameter(style: Style, name: &str, value: &Value) -> Pairs {
    let text = match (style, value) {
        (_, Value::Null) => return Pairs::new(),
        (Style::Json, _) => value.to_string().into(),
        (Style::Comma, _) => join(value, ","),
        (Style::Space, _) => join(value, " "),
        (Style::Pipe, _) => join(value, "|"),
        (_, Value::Array(items)) => {
            return items
                .iter()
                .map(|item| (name.to_owned(), as_text(item).into_owned()))
                .collect();
        }
        (Style::Explode, Value::Object(fields)) => {
            return fields
                .iter()
                .flat_map(|(field, value)| encode_parameter(Style::Repeat, field, value))
                .collect();
        }
        (Style::Deep, Value::Object(fields)) => {
            return fields
                .iter()
                .flat_map(|(field, value)| {
                    encode_parameter(style, &format!("{name}[{field}]"), value)
                })
                .collect();
        }
        _ => as_text(value),
    };
    vec![(name.to_owned(), text.into_owned())]
}

pub(super) fn encode_body(body: &Body, content: &Value) -> EncodedBody {
    match body.format {
        Format::Json => EncodedBody {
            media_type: "application/json".into(),
            text: content.to_string(),
        },
        Format::Text | Format::Empty => EncodedBody {
            media_type: "text/plain; charset=utf-8".into(),
            text: as_text(content).into_owned(),
        },
        Format::Form => EncodedBody {
            media_type: "application/x-www-form-urlencoded".into(),
            text: form_urlencoded::Serializer::new(String::new())
                .extend_pairs(form_fields(content))
                .finish(),
        },
        Format::Multipart => encode_multipart(content, &body.files),
    }
}

fn form_fields(content: &Value) -> Pairs {
    encode_parameter(Style::Explode, "value", content)
}

fn encode_multipart(content: &Value, files: &[String]) -> EncodedBody {
    // No content can hold its own hash, so none can end its part early.
    let boundary = digest([content]).to_hex();
    let mut text = String::new();
    for (name, value) in form_fields(content) {
        let escaped = name
            .replace('"', "%22")
            .replace('\r', "%0D")
            .replace('\n', "%0A");
        text += &format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{escaped}\"");
        if files.contains(&name) {
            text += &format!("; filename=\"{escaped}\"");
        }
        text.extend(["\r\n\r\n", &value, "\r\n"]);
    }
    text += &format!("--{boundary}--\r\n");
    EncodedBody {
        media_type: format!("multipart/form-data; boundary={boundary}").into(),
        text,
    }
}
