//! One OpenAPI operation as a descriptor.

use serde_json::{Map, Value, json};
use url::Url;

use super::draft::Draft;
use super::schema::{resolve, standalone};
use crate::descriptor::DEFAULT_TIMEOUT_MS;
use crate::json::{as_text, entries, items};
use crate::operate::import::ImportOptions;

pub(super) struct Operation<'a> {
    pub document: &'a Value,
    pub path: &'a str,
    /// The path's entry in the document, which holds this operation.
    pub path_item: &'a Value,
    /// In lower case.
    pub method: &'a str,
    pub spec: &'a Value,
}

impl<'a> Operation<'a> {
    /// What the tool's name is made from.
    pub fn id(&self) -> String {
        match self.spec["operationId"].as_str() {
            Some(id) => id.to_owned(),
            None => format!("{} {}", self.method, self.path),
        }
    }

    /// Such as `GET /pets`.
    pub fn label(&self) -> String {
        format!("{} {}", self.method.to_uppercase(), self.path)
    }

    pub fn descriptor(&self, name: &str, options: &ImportOptions) -> Result<Value, String> {
        let mut draft = Draft::new(self.method, self.path);
        for parameter in self.parameters()? {
            draft.add_parameter(parameter)?;
        }
        if matches!(self.method, "post" | "put" | "patch") {
            draft.http["body"] = json!({"format": "empty"});
        }
        if let Some(body) = self.spec.get("requestBody") {
            draft.add_body(self.document, resolve(self.document, body)?)?;
        }
        if options.credential.is_some() {
            self.add_credential(&mut draft.http);
        }
        // Some documents tell operations on one path apart by a fragment, which is never sent.
        let path = draft.path.split('#').next().unwrap_or_default();
        let server = self.server(options)?;
        draft.http["url"] = format!("{}{path}", server.trim_end_matches('/')).into();
        draft.http["openapi"] = json!(options.source);

        let description = self.text("description");
        let summary = self.text("summary").or(description);
        let schema =
            json!({"type": "object", "properties": draft.properties, "required": draft.required});
        Ok(without_nulls(json!({
            "name": name,
            "summary": summary.map_or_else(|| self.label(), str::to_owned),
            "when_to_use": description.filter(|_| description != summary),
            "parameters": standalone(self.document, &schema)?,
            // PUT and DELETE promise this too, but whether a write is safe to repeat is for its
            // owner to say.
            "idempotent": matches!(self.method, "get" | "head" | "options"),
            "timeout_ms": DEFAULT_TIMEOUT_MS,
            "credential": options.credential,
            "http": without_nulls(draft.http),
        })))
    }

    /// A field of the operation, unless it is blank.
    fn text(&self, key: &str) -> Option<&'a str> {
        let text = self.spec[key].as_str()?.trim();
        (!text.is_empty()).then_some(text)
    }

    /// The path's parameters and the operation's, which override them.
    fn parameters(&self) -> Result<Vec<&'a Value>, String> {
        let shared = items(&self.path_item["parameters"]);
        let own = items(&self.spec["parameters"]);
        let mut parameters: Vec<&Value> = Vec::new();
        for parameter in shared.iter().chain(own) {
            let parameter = resolve(self.document, parameter)?;
            parameters.retain(|other| {
                other["name"] != parameter["name"] || other["in"] != parameter["in"]
            });
            parameters.push(parameter);
        }
        Ok(parameters)
    }

    fn server(&self, options: &ImportOptions) -> Result<String, String> {
        if let Some(server) = &options.server {
            return Ok(server.clone());
        }
        let server = [self.spec, self.path_item, self.document]
            .into_iter()
            .find_map(|owner| owner["servers"].get(0))
            .unwrap_or(&Value::Null);
        let mut url = server["url"].as_str().unwrap_or("/").to_owned();
        for (name, variable) in entries(&server["variables"]) {
            url = url.replace(&format!("{{{name}}}"), &as_text(&variable["default"]));
        }
        let base = options
            .source
            .as_deref()
            .and_then(|source| Url::parse(source).ok());
        match Url::options().base_url(base.as_ref()).parse(&url) {
            Ok(absolute) => Ok(absolute.into()),
            Err(_) => Err("the document names no server; give one with --server".into()),
        }
    }

    /// Places the credential as the first security scheme that applies says. Most take a bearer
    /// token.
    fn add_credential(&self, http: &mut Value) {
        let requirements = self
            .spec
            .get("security")
            .unwrap_or(&self.document["security"]);
        let scheme_name = items(requirements)
            .iter()
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .next()
            .map_or_default(String::as_str);
        let scheme = &self.document["components"]["securitySchemes"][scheme_name];
        let is_basic = scheme["scheme"]
            .as_str()
            .is_some_and(|scheme| scheme.eq_ignore_ascii_case("basic"));
        match (scheme["in"].as_str(), scheme["name"].as_str()) {
            (Some("header"), Some(name)) => http["headers"][name] = "{$credential}".into(),
            (Some("query"), Some(name)) => http["query"][name] = "{$credential}".into(),
            _ if is_basic => http["headers"]["Authorization"] = "Basic {$credential}".into(),
            _ => http["headers"]["Authorization"] = "Bearer {$credential}".into(),
        }
    }
}

fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
