//! What a descriptor puts on the wire, as a schema that can be compared with the service's.

use serde_json::{Map, Value, json};

use super::breaking_changes;
use crate::{
    Descriptor,
    adapter::http::Http,
    template::{Part, Template},
};

pub(super) fn http_changes(ours: &Descriptor, http: &Http, live: &[Descriptor]) -> Vec<String> {
    let path = path_of(&http.url);
    let matches = live.iter().filter_map(|operation| {
        let other = operation
            .http
            .as_ref()
            .filter(|other| other.method == http.method)?;
        let other_path = path_of(&other.url);
        // Ours starts with the server's own base path, and may fix a value that the service leaves
        // open.
        let mut segments = other_path.iter().rev().zip(path.iter().rev());
        let fits = (other_path.len() <= path.len() && other_path.is_empty() == path.is_empty())
            && segments.all(|(theirs, ours)| theirs == ours || theirs == "{}");
        fits.then(|| {
            (
                (
                    other_path.iter().filter(|segment| *segment != "{}").count(),
                    other_path.len(),
                ),
                operation,
                other,
            )
        })
    });
    match matches.max_by_key(|(specificity, ..)| *specificity) {
        Some((_, operation, other)) => {
            breaking_changes(&on_the_wire(ours, http), &on_the_wire(operation, other))
        }
        None => vec![format!(
            "the service has no {} /{}",
            reqwest::Method::from(http.method),
            path.join("/")
        )],
    }
}

/// A URL with `{}` for each placeholder, split at its `?`.
fn outline(url: &Template) -> (String, String) {
    let text: String = url
        .parts()
        .iter()
        .map(|part| {
            if let Part::Text(text) = part {
                text
            } else {
                "{}"
            }
        })
        .collect();
    let (path, query) = text.split_once('?').unwrap_or((&text, ""));
    (path.to_owned(), query.to_owned())
}

fn path_of(url: &Template) -> Vec<String> {
    outline(url)
        .0
        .split('/')
        .skip(3)
        .filter(|segment| !segment.is_empty())
        .map(str::to_owned)
        .collect()
}

/// A tool's schema with each argument named for where it is sent, since two descriptors of one
/// operation may call them differently.
fn on_the_wire(spec: &Descriptor, http: &Http) -> Value {
    let query = http
        .query
        .iter()
        .map(|(name, slot)| (format!("query.{name}"), slot));
    let headers = http
        .headers
        .iter()
        .map(|(name, slot)| (format!("header.{}", name.to_lowercase()), slot));
    let slots: Vec<(String, &Template)> = query.chain(headers).collect();
    let whole_body = http.body.as_ref().and_then(|body| body.argument.as_deref());
    let rest = if http.has_body() && whole_body.is_none() {
        "body"
    } else {
        "query"
    };
    let mut schema = as_sent(spec, |argument| {
        match slots
            .iter()
            .find(|(_, slot)| slot.sole_argument() == Some(argument))
        {
            Some((place, _)) => Some(place.clone()),
            None if whole_body == Some(argument) => Some("body".into()),
            None => (!http.places(argument)).then(|| format!("{rest}.{argument}")),
        }
    });

    // What the descriptor fills in by itself meets a requirement, whatever its type.
    let in_url = url::form_urlencoded::parse(outline(&http.url).1.as_bytes())
        .map(|(name, _)| format!("query.{name}"))
        .collect::<Vec<_>>();
    let fixed = slots
        .iter()
        .filter(|(_, slot)| slot.sole_argument().is_none())
        .map(|(place, _)| place.clone());
    let mut required = schema["required"].as_array().cloned().unwrap_or_default();
    required.extend(fixed.chain(in_url).map(Value::from));

    // Path arguments are matched by their distance from the end, which a base path does not change.
    let path = path_of(&http.url);
    let distances = path
        .iter()
        .enumerate()
        .flat_map(|(at, segment)| segment.matches("{}").map(move |_| at));
    let placeholders = http
        .url
        .parts()
        .iter()
        .filter(|part| !matches!(part, Part::Text(_)));
    for (at, part) in distances.zip(placeholders) {
        let declared = if let Part::Argument(name) = part {
            spec.parameters["properties"].get(name)
        } else {
            None
        };
        schema["properties"][format!("path[-{}]", path.len() - at)] =
            declared.cloned().unwrap_or_else(|| json!({}));
    }
    schema["required"] = required.into();
    nest_body(schema)
}

/// Gathers `body.name` arguments into one object, as a descriptor with a whole-body argument has
/// them.
fn nest_body(mut schema: Value) -> Value {
    let field = |name: &str| name.strip_prefix("body.").map(str::to_owned);
    let properties = schema["properties"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    let fields: Map<String, Value> = properties
        .iter()
        .filter_map(|(name, schema)| Some((field(name)?, schema.clone())))
        .collect();
    if fields.is_empty() {
        return schema;
    }
    let needed: Vec<String> = required
        .iter()
        .filter_map(|name| field(name.as_str()?))
        .collect();
    schema["properties"] = Value::Object(
        properties
            .into_iter()
            .filter(|(name, _)| field(name).is_none())
            .collect(),
    );
    schema["properties"]["body"] =
        json!({"type": "object", "properties": fields, "required": needed});
    let others = required
        .into_iter()
        .filter(|name| name.as_str().and_then(field).is_none());
    schema["required"] = others.chain(["body".into()]).collect();
    schema
}

/// The schema of what is sent, bound arguments included, with each argument renamed or left out.
pub(super) fn as_sent(spec: &Descriptor, rename: impl Fn(&str) -> Option<String>) -> Value {
    let mut schema = spec.parameters.clone();
    let declared = |name: &String| {
        spec.parameters["properties"]
            .get(name)
            .cloned()
            .unwrap_or_else(|| json!({}))
    };
    schema["properties"] = Value::Object(
        spec.argument_names()
            .filter_map(|name| Some((rename(name)?, declared(name))))
            .collect(),
    );
    schema["required"] = spec
        .argument_names()
        .filter(|name| spec.requires(name))
        .filter_map(|name| rename(name))
        .collect();
    schema
}
