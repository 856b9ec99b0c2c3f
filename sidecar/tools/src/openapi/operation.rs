//! One OpenAPI operation as a descriptor.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use url::Url;

use super::{
    ImportOptions,
    schema::{resolve, standalone},
    unique_name,
};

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

pub(super) struct Operation<'a> {
    pub document: &'a Value,
    pub path: &'a str,
    pub item: &'a Value,
    pub method: &'a str,
    pub spec: &'a Value,
}

/// The parts of a descriptor that parameters and the body add to.
#[derive(Default)]
struct Draft {
    properties: Map<String, Value>,
    required: Vec<Value>,
    taken: HashSet<String>,
    path: String,
    http: Value,
}

impl Draft {
    /// Adds an argument, under another name if this one is taken or unfit, and gives the name.
    fn add(&mut self, wanted: &str, schema: &Value, owner: &Value, required: bool) -> String {
        let name = unique_name(wanted, &mut self.taken);
        let mut schema = if schema.is_object() {
            schema.clone()
        } else {
            json!({})
        };
        if let Some(description) = owner["description"]
            .as_str()
            .filter(|text| !text.is_empty())
        {
            schema["description"] = description.into();
        }
        self.properties.insert(name.clone(), schema);
        self.required.extend(required.then(|| name.clone().into()));
        name
    }
}

impl<'a> Operation<'a> {
    pub fn descriptor(&self, name: &str, options: &ImportOptions) -> Result<Value, String> {
        let http = json!({"method": self.method.to_uppercase(), "url": ""});
        let mut draft = Draft {
            path: self.path.to_owned(),
            http,
            ..Draft::default()
        };
        for parameter in self.parameters()? {
            add_parameter(&mut draft, parameter)?;
        }
        if matches!(self.method, "post" | "put" | "patch") {
            draft.http["body"] = json!({"format": "empty"});
        }
        if let Some(body) = self.spec.get("requestBody") {
            self.add_body(&mut draft, resolve(self.document, body)?)?;
        }
        if options.credential.is_some() {
            let (place, name, value) = self.credential_slot();
            draft.http[place][name] = value.into();
        }
        // Some documents tell operations on one path apart by a fragment, which is never sent.
        let path = draft.path.split('#').next().unwrap_or_default();
        draft.http["url"] = format!("{}{path}", self.server(options)?.trim_end_matches('/')).into();
        draft.http["openapi"] = json!(options.source);

        let text = |key: &str| {
            self.spec[key]
                .as_str()
                .map(str::trim)
                .filter(|text| !text.is_empty())
        };
        let summary = text("summary").or(text("description"));
        let schema =
            json!({"type": "object", "properties": draft.properties, "required": draft.required});
        let mut descriptor = json!({
            "name": name,
            "summary": summary.map_or_else(|| format!("{} {}", self.method.to_uppercase(), self.path), str::to_owned),
            "when_to_use": text("description").filter(|description| Some(*description) != summary),
            "parameters": standalone(self.document, &schema)?,
            // PUT and DELETE promise this too, but whether a write is safe to repeat is for its
            // owner to say.
            "idempotent": matches!(self.method, "get" | "head" | "options"),
            "timeout_ms": 10_000,
            "credential": options.credential,
            "http": draft.http,
        });
        for pointer in ["", "/http"] {
            if let Some(Value::Object(keys)) = descriptor.pointer_mut(pointer) {
                keys.retain(|_, value| !value.is_null());
            }
        }
        Ok(descriptor)
    }

    /// The path's parameters and the operation's, which override them.
    fn parameters(&self) -> Result<Vec<&'a Value>, String> {
        let mut parameters: Vec<&Value> = Vec::new();
        for parameter in [self.item, self.spec]
            .iter()
            .filter_map(|owner| owner["parameters"].as_array())
            .flatten()
        {
            let parameter = resolve(self.document, parameter)?;
            parameters.retain(|other| {
                (&other["name"], &other["in"]) != (&parameter["name"], &parameter["in"])
            });
            parameters.push(parameter);
        }
        Ok(parameters)
    }

    fn add_body(&self, draft: &mut Draft, body: &Value) -> Result<(), String> {
        let offers = body["content"].as_object().into_iter().flatten();
        let best = offers
            .map(|(media_type, offer)| (format_of(media_type), media_type, offer))
            .min_by_key(|offer| offer.0);
        let Some(((_, format, usual_type), media_type, offer)) = best else {
            return Ok(());
        };
        let mut settings = json!({"format": format});
        if media_type != usual_type && !media_type.contains('*') && format != "multipart" {
            settings["content_type"] = media_type.as_str().into();
        }
        let text = json!({"type": "string"});
        let schema = if format == "text" {
            &text
        } else {
            &offer["schema"]
        };
        let resolved = resolve(self.document, schema)?;
        let fields = || resolved["properties"].as_object().into_iter().flatten();
        if format == "multipart" {
            let is_file =
                |field: &Value| field["format"] == "binary" || field["items"]["format"] == "binary";
            settings["files"] = fields()
                .filter(|(_, field)| is_file(field))
                .map(|(name, _)| name.as_str())
                .collect();
        }

        let is_plain = resolved.as_object().is_some_and(|keywords| {
            keywords
                .keys()
                .all(|key| key.starts_with("x-") || PLAIN_OBJECT.contains(&&**key))
        });
        let required = resolved["required"].as_array().cloned().unwrap_or_default();
        let has_free_names = fields().all(|(name, _)| !draft.taken.contains(&name.to_lowercase()));
        let declares_required = required
            .iter()
            .all(|name| fields().any(|(field, _)| name == field));
        // Fields that stand as arguments are easier for a model, and can be bound to the caller.
        if is_plain && has_free_names && declares_required && fields().next().is_some() {
            draft
                .properties
                .extend(fields().map(|(name, field)| (name.clone(), field.clone())));
            draft.required.extend(required);
        } else {
            settings["argument"] = draft
                .add("body", schema, body, body["required"] == true)
                .into();
        }
        draft.http["body"] = settings;
        Ok(())
    }

    fn server(&self, options: &ImportOptions) -> Result<String, String> {
        if let Some(server) = &options.server {
            return Ok(server.clone());
        }
        let server = [self.spec, self.item, self.document]
            .into_iter()
            .find_map(|owner| owner["servers"].get(0));
        let server = server.unwrap_or(&Value::Null);
        let mut url = server["url"].as_str().unwrap_or("/").to_owned();
        for (name, variable) in server["variables"].as_object().into_iter().flatten() {
            url = url.replace(
                &format!("{{{name}}}"),
                &crate::template::as_text(&variable["default"]),
            );
        }
        let base = options
            .source
            .as_deref()
            .and_then(|source| Url::parse(source).ok());
        let absolute = Url::options().base_url(base.as_ref()).parse(&url);
        absolute
            .map(String::from)
            .map_err(|_| "the document names no server; give one with --server".into())
    }

    /// Where the credential goes, by the first security scheme that applies. Most take a bearer
    /// token.
    fn credential_slot(&self) -> (&'static str, &'a str, &'static str) {
        let requirements = self
            .spec
            .get("security")
            .unwrap_or(&self.document["security"]);
        let name = requirements
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .next();
        let scheme =
            &self.document["components"]["securitySchemes"][name.map_or_default(String::as_str)];
        let is_basic = scheme["scheme"]
            .as_str()
            .is_some_and(|scheme| scheme.eq_ignore_ascii_case("basic"));
        match (scheme["in"].as_str(), scheme["name"].as_str()) {
            (Some("header"), Some(name)) => ("headers", name, "{$credential}"),
            (Some("query"), Some(name)) => ("query", name, "{$credential}"),
            _ if is_basic => ("headers", "Authorization", "Basic {$credential}"),
            _ => ("headers", "Authorization", "Bearer {$credential}"),
        }
    }
}

fn add_parameter(draft: &mut Draft, parameter: &Value) -> Result<(), String> {
    let (Some(name), Some(place)) = (parameter["name"].as_str(), parameter["in"].as_str()) else {
        return Err("a parameter lacks `name` or `in`".into());
    };
    let required = parameter["required"] == true || place == "path";
    match place {
        "cookie" if required => {
            return Err(format!(
                "the cookie `{name}` is required, and cookies are not sent"
            ));
        }
        "cookie" => return Ok(()),
        "header" if RESERVED_HEADERS.contains(&&*name.to_lowercase()) => return Ok(()),
        _ => {}
    }
    let encoded = parameter["content"]
        .as_object()
        .and_then(|offers| offers.values().next());
    let placeholder = format!(
        "{{{}}}",
        draft.add(
            name,
            &encoded.unwrap_or(parameter)["schema"],
            parameter,
            required
        )
    );
    let style = parameter["style"].as_str();
    match place {
        "path" => {
            let lead = match style {
                Some("label") => ".".to_owned(),
                Some("matrix") => format!(";{name}="),
                _ => String::new(),
            };
            draft.path = draft
                .path
                .replace(&format!("{{{name}}}"), &(lead + &placeholder));
        }
        "header" => draft.http["headers"][name] = placeholder.into(),
        _ => {
            draft.http["query"][name] = placeholder.into();
            let is_scalar = matches!(
                parameter["schema"]["type"].as_str(),
                Some("string" | "integer" | "number" | "boolean")
            );
            let style = match (style, parameter["explode"].as_bool()) {
                _ if encoded.is_some() => "json",
                _ if is_scalar => return Ok(()),
                (Some("deepObject"), _) => "deep",
                (Some("spaceDelimited"), None | Some(false)) => "space",
                (Some("pipeDelimited"), None | Some(false)) => "pipe",
                (_, Some(false)) => "comma",
                _ => "explode",
            };
            draft.http["styles"][name] = style.into();
        }
    }
    Ok(())
}

/// A media type's rank, best first, the body format that writes it, and that format's usual media
/// type.
fn format_of(media_type: &str) -> (u8, &'static str, &'static str) {
    match media_type.split(';').next().unwrap_or_default().trim() {
        "application/json" => (0, "json", "application/json"),
        other if other.ends_with("json") || other == "*/*" => (1, "json", "application/json"),
        "application/x-www-form-urlencoded" => (2, "form", "application/x-www-form-urlencoded"),
        "multipart/form-data" => (3, "multipart", "multipart/form-data"),
        _ => (4, "text", "text/plain"),
    }
}
