//! Compares what an HTTP descriptor sends with what the service's operation takes.

use serde_json::{Map, Value, json};
use url::form_urlencoded;

use super::compare::{argument_schema, breaking_changes, sent_schema};
use crate::descriptor::Descriptor;
use crate::descriptor::http::Http;
use crate::descriptor::template::{Part, Template};
use crate::json::{entries, items};

const PLACEHOLDER: &str = "{}";
/// `https://host/` splits at its slashes into this many pieces before the path.
const ORIGIN_PIECES: usize = 3;

pub(super) fn changes(
    descriptor: &Descriptor,
    http: &Http,
    operations: &[Descriptor],
) -> Vec<String> {
    let ours = Endpoint::new(descriptor, http);
    let live = operations
        .iter()
        .filter_map(|operation| Some(Endpoint::new(operation, operation.http.as_ref()?)))
        .filter(|live| live.serves(&ours))
        .max_by_key(Endpoint::specificity);
    match live {
        Some(live) => breaking_changes(&ours.request_schema(), &live.request_schema()),
        None => {
            let method = reqwest::Method::from(http.method);
            let path = ours.path.join("/");
            vec![format!("the service has no {method} /{path}")]
        }
    }
}

/// An HTTP descriptor, with [`PLACEHOLDER`] for each placeholder in its URL.
struct Endpoint<'a> {
    descriptor: &'a Descriptor,
    http: &'a Http,
    path: Vec<String>,
    query: String,
}

impl<'a> Endpoint<'a> {
    fn new(descriptor: &'a Descriptor, http: &'a Http) -> Self {
        let mut url = String::new();
        for part in http.url.parts() {
            match part {
                Part::Text(text) => url += text,
                _ => url += PLACEHOLDER,
            }
        }
        let (address, query) = url.split_once('?').unwrap_or((&url, ""));
        let path = address
            .split('/')
            .skip(ORIGIN_PIECES)
            .filter(|segment| !segment.is_empty())
            .map(str::to_owned)
            .collect();
        Self {
            descriptor,
            http,
            path,
            query: query.to_owned(),
        }
    }

    /// Whether this operation of the service takes the requests of `tool`. A tool's path starts
    /// with the server's own base path, and may fix a value that the service leaves open.
    fn serves(&self, tool: &Self) -> bool {
        let mut segments = self.path.iter().rev().zip(tool.path.iter().rev());
        self.http.method == tool.http.method
            && self.path.len() <= tool.path.len()
            && self.path.is_empty() == tool.path.is_empty()
            && segments.all(|(live, ours)| live == ours || live == PLACEHOLDER)
    }

    /// Orders by the number of fixed segments, and then by the number of all.
    fn specificity(&self) -> (usize, usize) {
        let fixed = self.path.iter().filter(|segment| *segment != PLACEHOLDER);
        (fixed.count(), self.path.len())
    }

    /// The schema with each argument named for where it is sent, since two descriptors of one
    /// operation may call them differently.
    fn request_schema(&self) -> Value {
        let mut schema = sent_schema(self.descriptor, |argument| self.location_of(argument));

        // What the descriptor fills in by itself meets a requirement, whatever its type.
        let mut required = items(&schema["required"]).to_vec();
        for (location, template) in self.query_and_headers() {
            if template.sole_argument().is_none() {
                required.push(location.into());
            }
        }
        for (name, _) in form_urlencoded::parse(self.query.as_bytes()) {
            required.push(format!("query.{name}").into());
        }
        schema["required"] = required.into();

        self.add_path_arguments(&mut schema);
        nest_body(&mut schema);
        schema
    }

    /// Each query parameter and header, as `query.name` or `header.name`, with its template.
    fn query_and_headers(&self) -> impl Iterator<Item = (String, &Template)> {
        let query = self
            .http
            .query
            .iter()
            .map(|(name, template)| (format!("query.{name}"), template));
        let headers = self
            .http
            .headers
            .iter()
            .map(|(name, template)| (format!("header.{}", name.to_lowercase()), template));
        query.chain(headers)
    }

    /// Where an argument is sent, unless it is in the path or is only a part of some value.
    fn location_of(&self, argument: &str) -> Option<String> {
        for (location, template) in self.query_and_headers() {
            if template.sole_argument() == Some(argument) {
                return Some(location);
            }
        }
        let whole_body = self
            .http
            .body
            .as_ref()
            .and_then(|body| body.argument.as_deref());
        if whole_body == Some(argument) {
            Some("body".to_owned())
        } else if self.http.has_placeholder_for(argument) {
            None
        } else if self.http.has_body() && whole_body.is_none() {
            Some(format!("body.{argument}"))
        } else {
            Some(format!("query.{argument}"))
        }
    }

    /// Path arguments are named by their distance from the end, which a base path does not change.
    fn add_path_arguments(&self, schema: &mut Value) {
        let mut placeholders = self
            .http
            .url
            .parts()
            .iter()
            .filter(|part| !matches!(part, Part::Text(_)));
        for (index, segment) in self.path.iter().enumerate() {
            let location = format!("path[-{}]", self.path.len() - index);
            let count = segment.matches(PLACEHOLDER).count();
            for part in placeholders.by_ref().take(count) {
                schema["properties"][&location] = match part {
                    Part::Argument(name) => argument_schema(self.descriptor, name),
                    _ => json!({}),
                };
            }
        }
    }
}

/// Gathers `body.name` arguments into one object, as a descriptor with a whole-body argument has
/// them.
fn nest_body(schema: &mut Value) {
    let mut properties = Map::new();
    let mut body_properties = Map::new();
    for (name, property) in entries(&schema["properties"]) {
        match name.strip_prefix("body.") {
            Some(field) => body_properties.insert(field.to_owned(), property.clone()),
            None => properties.insert(name.clone(), property.clone()),
        };
    }
    if body_properties.is_empty() {
        return;
    }
    let mut required = Vec::new();
    let mut body_required = Vec::new();
    for name in items(&schema["required"]) {
        match name.as_str().and_then(|name| name.strip_prefix("body.")) {
            Some(field) => body_required.push(field),
            None => required.push(name.clone()),
        }
    }
    let body = json!({"type": "object", "properties": body_properties, "required": body_required});
    properties.insert("body".to_owned(), body);
    required.push("body".into());
    schema["properties"] = properties.into();
    schema["required"] = required.into();
}
