//! Turns an operation's parameters and body into a tool's arguments.

use serde_json::{Map, Value, json};

use super::schema::resolve;
use crate::json::{entries, items};
use crate::operate::import::UniqueNames;

/// OpenAPI says that header parameters with these names are ignored.
const RESERVED_HEADERS: [&str; 5] = [
    "accept",
    "content-type",
    "authorization",
    "content-length",
    "host",
];
/// The keywords of a body whose fields can be arguments in their own right.
const PLAIN_OBJECT: [&str; 8] = [
    "type",
    "properties",
    "required",
    "description",
    "title",
    "example",
    "examples",
    "xml",
];

/// The parts of a descriptor that parameters and the body add to.
pub(super) struct Draft {
    pub properties: Map<String, Value>,
    pub required: Vec<Value>,
    /// The URL's path, as a template.
    pub path: String,
    /// The `http:` section.
    pub http: Value,
    names: UniqueNames,
}

impl Draft {
    pub fn new(method: &str, path: &str) -> Self {
        Self {
            properties: Map::new(),
            required: Vec::new(),
            path: path.to_owned(),
            http: json!({"method": method.to_uppercase(), "url": ""}),
            names: UniqueNames::default(),
        }
    }

    pub fn add_parameter(&mut self, parameter: &Value) -> Result<(), String> {
        let (Some(name), Some(location)) = (parameter["name"].as_str(), parameter["in"].as_str())
        else {
            return Err("a parameter lacks `name` or `in`".into());
        };
        let required = parameter["required"] == true || location == "path";
        match location {
            "cookie" if required => {
                return Err(format!(
                    "the cookie `{name}` is required, and cookies are not sent"
                ));
            }
            "cookie" => return Ok(()),
            "header" if RESERVED_HEADERS.contains(&name.to_lowercase().as_str()) => return Ok(()),
            _ => {}
        }
        let schema = &content_of(parameter).unwrap_or(parameter)["schema"];
        let argument = self.add_argument(name, schema, &parameter["description"], required);
        let placeholder = format!("{{{argument}}}");
        match location {
            "path" => {
                let replacement = match parameter["style"].as_str() {
                    Some("label") => format!(".{placeholder}"),
                    Some("matrix") => format!(";{name}={placeholder}"),
                    _ => placeholder,
                };
                self.path = self.path.replace(&format!("{{{name}}}"), &replacement);
            }
            "header" => self.http["headers"][name] = placeholder.into(),
            _ => {
                self.http["query"][name] = placeholder.into();
                if let Some(style) = query_style(parameter) {
                    self.http["styles"][name] = style.into();
                }
            }
        }
        Ok(())
    }

    pub fn add_body(&mut self, document: &Value, body: &Value) -> Result<(), String> {
        let best = entries(&body["content"]).min_by_key(|(media_type, _)| BodyKind::of(media_type));
        let Some((media_type, content)) = best else {
            return Ok(());
        };
        let kind = BodyKind::of(media_type);
        let mut settings = json!({"format": kind.format()});
        if media_type != kind.usual_media_type()
            && !media_type.contains('*')
            && kind != BodyKind::Multipart
        {
            settings["content_type"] = media_type.as_str().into();
        }
        let schema = match kind {
            BodyKind::Text => &json!({"type": "string"}),
            _ => &content["schema"],
        };
        let resolved = resolve(document, schema)?;
        if kind == BodyKind::Multipart {
            settings["files"] = entries(&resolved["properties"])
                .filter(|(_, field)| is_file(field))
                .map(|(name, _)| name.as_str())
                .collect();
        }
        // Fields that are arguments of their own are easier for a model, and can be bound to the
        // caller.
        if self.can_flatten(resolved) {
            for (name, field) in entries(&resolved["properties"]) {
                self.properties.insert(name.clone(), field.clone());
            }
            self.required
                .extend_from_slice(items(&resolved["required"]));
        } else {
            let required = body["required"] == true;
            let argument = self.add_argument("body", schema, &body["description"], required);
            settings["argument"] = argument.into();
        }
        self.http["body"] = settings;
        Ok(())
    }

    /// Whether the fields of a body can be arguments, with no loss and no clash of names.
    fn can_flatten(&self, schema: &Value) -> bool {
        let Some(fields) = schema["properties"].as_object() else {
            return false;
        };
        let is_plain = entries(schema).all(|(keyword, _)| {
            keyword.starts_with("x-") || PLAIN_OBJECT.contains(&keyword.as_str())
        });
        let has_free_names = !fields.keys().any(|name| self.names.is_taken(name));
        let declares_required = items(&schema["required"])
            .iter()
            .all(|name| fields.keys().any(|field| name == field));
        is_plain && has_free_names && declares_required && !fields.is_empty()
    }

    /// Adds an argument, under another name if this one is taken or unfit, and gives the name.
    fn add_argument(
        &mut self,
        wanted: &str,
        schema: &Value,
        description: &Value,
        required: bool,
    ) -> String {
        let name = self.names.take(wanted);
        let mut schema = schema.as_object().cloned().unwrap_or_default();
        if description.as_str().is_some_and(|text| !text.is_empty()) {
            schema.insert("description".to_owned(), description.clone());
        }
        self.properties.insert(name.clone(), schema.into());
        if required {
            self.required.push(name.clone().into());
        }
        name
    }
}

/// A parameter's first media type object, which it may have in place of a schema.
fn content_of(parameter: &Value) -> Option<&Value> {
    parameter["content"].as_object()?.values().next()
}

/// The entry of `http.styles` that a query parameter needs, if any.
fn query_style(parameter: &Value) -> Option<&'static str> {
    if content_of(parameter).is_some() {
        return Some("json");
    }
    if let Some("string" | "integer" | "number" | "boolean") = parameter["schema"]["type"].as_str()
    {
        return None;
    }
    let style = match (parameter["style"].as_str(), parameter["explode"].as_bool()) {
        (Some("deepObject"), _) => "deep",
        (Some("spaceDelimited"), None | Some(false)) => "space",
        (Some("pipeDelimited"), None | Some(false)) => "pipe",
        (_, Some(false)) => "comma",
        _ => "explode",
    };
    Some(style)
}

fn is_file(field: &Value) -> bool {
    field["format"] == "binary" || field["items"]["format"] == "binary"
}

/// The kinds of media type, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BodyKind {
    Json,
    OtherJson,
    Form,
    Multipart,
    Text,
}

impl BodyKind {
    fn of(media_type: &str) -> Self {
        match media_type.split(';').next().unwrap_or_default().trim() {
            "application/json" => Self::Json,
            other if other.ends_with("json") || other == "*/*" => Self::OtherJson,
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            _ => Self::Text,
        }
    }

    /// The `http.body.format` that writes it.
    fn format(self) -> &'static str {
        match self {
            Self::Json | Self::OtherJson => "json",
            Self::Form => "form",
            Self::Multipart => "multipart",
            Self::Text => "text",
        }
    }

    fn usual_media_type(self) -> &'static str {
        match self {
            Self::Json | Self::OtherJson => "application/json",
            Self::Form => "application/x-www-form-urlencoded",
            Self::Multipart => "multipart/form-data",
            Self::Text => "text/plain",
        }
    }
}
