//! Turns OpenAPI's schemas into one self-contained JSON Schema.
//!
//! A schema that a tool uses once is written in place, which models read best. One that it uses
//! more often goes under `$defs`. That covers recursion, since a cycle is entered at a schema that
//! is referred to twice, and it keeps the output no larger than the input.

use std::collections::{BTreeMap, HashMap};

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::json::entries;
use crate::operate::import::UniqueNames;

/// Keywords whose value is a schema or a list of schemas.
const SCHEMA_KEYWORDS: [&str; 15] = [
    "items",
    "prefixItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "unevaluatedItems",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "contentSchema",
];
/// Keywords whose value maps names to schemas.
const SCHEMA_MAP_KEYWORDS: [&str; 3] = ["properties", "patternProperties", "dependentSchemas"];
/// Keywords that would cost tokens, or confuse a validator, and tell a model nothing.
const DROPPED: [&str; 10] = [
    "xml",
    "externalDocs",
    "discriminator",
    "example",
    "nullable",
    "readOnly",
    "writeOnly",
    "$schema",
    "$id",
    "$defs",
];
const ANNOTATIONS: [&str; 5] = ["description", "title", "default", "deprecated", "examples"];
/// Deeper references go under `$defs` too, which bounds nesting however long a chain is.
const MAX_INLINE_DEPTH: usize = 12;
const MAX_ALIASES: usize = 32;

/// What one `$ref` points at.
fn target<'a>(document: &'a Value, reference: &str) -> Result<&'a Value, String> {
    let Some(fragment) = reference.strip_prefix('#') else {
        return Err(format!(
            "`{reference}` is in another file; bundle the document into one first"
        ));
    };
    let pointer = percent_decode_str(fragment).decode_utf8_lossy();
    document
        .pointer(&pointer)
        .ok_or_else(|| format!("`{reference}` points at nothing"))
}

/// Follows a chain of `$ref`s to its end.
pub(super) fn resolve<'a>(document: &'a Value, mut value: &'a Value) -> Result<&'a Value, String> {
    for _ in 0..MAX_ALIASES {
        match value["$ref"].as_str() {
            Some(reference) => value = target(document, reference)?,
            None => return Ok(value),
        }
    }
    Err("a `$ref` refers only to itself".into())
}

/// `root`, whose references point into `document`, as a JSON Schema that stands alone.
pub(super) fn standalone(document: &Value, root: &Value) -> Result<Value, String> {
    let mut converter = Converter {
        document,
        uses: count_references(document, root)?,
        definition_names: HashMap::new(),
        names: UniqueNames::default(),
        pending: Vec::new(),
    };
    let mut schema = converter.convert(root, 0)?;
    let mut definitions = BTreeMap::new();
    while let Some(reference) = converter.pending.pop() {
        let definition = converter.convert(target(document, reference)?, 0)?;
        definitions.insert(converter.definition_names[reference].clone(), definition);
    }
    if !definitions.is_empty() {
        schema["$defs"] = json!(definitions);
    }
    Ok(schema)
}

/// How often each reference occurs in `root` and in the schemas that it refers to.
fn count_references<'a>(
    document: &'a Value,
    root: &'a Value,
) -> Result<HashMap<&'a str, usize>, String> {
    let mut uses = HashMap::new();
    let mut unvisited = vec![root];
    while let Some(schema) = unvisited.pop() {
        unvisited.extend(subschemas(schema));
        let Some(reference) = schema["$ref"].as_str() else {
            continue;
        };
        // This refuses a chain of references that never ends.
        resolve(document, schema)?;
        let count = uses.entry(reference).or_insert(0);
        *count += 1;
        if *count == 1 {
            unvisited.push(target(document, reference)?);
        }
    }
    Ok(uses)
}

/// The schemas directly inside one.
fn subschemas(schema: &Value) -> Vec<&Value> {
    let mut found = Vec::new();
    for keyword in SCHEMA_KEYWORDS {
        match schema.get(keyword) {
            Some(Value::Array(list)) => found.extend(list),
            one => found.extend(one),
        }
    }
    for keyword in SCHEMA_MAP_KEYWORDS {
        found.extend(entries(&schema[keyword]).map(|(_, schema)| schema));
    }
    found
}

struct Converter<'a> {
    document: &'a Value,
    uses: HashMap<&'a str, usize>,
    /// Each shared reference's name under `$defs`.
    definition_names: HashMap<&'a str, String>,
    names: UniqueNames,
    /// References that are named and not yet converted.
    pending: Vec<&'a str>,
}

impl<'a> Converter<'a> {
    fn convert(&mut self, schema: &'a Value, depth: usize) -> Result<Value, String> {
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Array(list) => {
                return list.iter().map(|item| self.convert(item, depth)).collect();
            }
            other => return Ok(other.clone()),
        };
        let mut converted = Map::new();
        for (keyword, value) in keywords {
            let value = match (keyword.as_str(), value) {
                ("$ref", _) => continue,
                (keyword, _) if keyword.starts_with("x-") || DROPPED.contains(&keyword) => continue,
                (keyword, _) if SCHEMA_KEYWORDS.contains(&keyword) => {
                    self.convert(value, depth + 1)?
                }
                (keyword, Value::Object(named)) if SCHEMA_MAP_KEYWORDS.contains(&keyword) => {
                    self.convert_properties(named, depth + 1)?
                }
                ("required", Value::Array(names)) => self.writable_names(schema, names),
                // Some generators mark a property itself as required, which no draft in use allows.
                ("required", _) => continue,
                _ => value.clone(),
            };
            converted.insert(keyword.clone(), value);
        }
        convert_exclusive_bounds(&mut converted);
        let converted = match schema["$ref"].as_str() {
            Some(reference) => merge(self.convert_reference(reference, depth)?, converted),
            None => converted.into(),
        };
        if schema["nullable"] == true {
            return Ok(or_null(converted));
        }
        Ok(converted)
    }

    fn convert_properties(
        &mut self,
        properties: &'a Map<String, Value>,
        depth: usize,
    ) -> Result<Value, String> {
        let mut converted = Map::new();
        for (name, schema) in properties {
            if !is_read_only(self.document, schema) {
                converted.insert(name.clone(), self.convert(schema, depth)?);
            }
        }
        Ok(converted.into())
    }

    /// Those of `names` that are not read-only properties of `schema`.
    fn writable_names(&self, schema: &Value, names: &[Value]) -> Value {
        let mut writable = names.to_vec();
        writable.retain(|name| {
            let property = &schema["properties"][name.as_str().unwrap_or_default()];
            !is_read_only(self.document, property)
        });
        writable.into()
    }

    fn convert_reference(&mut self, reference: &'a str, depth: usize) -> Result<Value, String> {
        if self.uses.get(reference) == Some(&1) && depth < MAX_INLINE_DEPTH {
            return self.convert(target(self.document, reference)?, depth + 1);
        }
        let name = self.definition_names.entry(reference).or_insert_with(|| {
            self.pending.push(reference);
            let last_segment = reference.rsplit('/').next().unwrap_or_default();
            self.names.take(last_segment)
        });
        Ok(json!({"$ref": format!("#/$defs/{name}")}))
    }
}

/// Whether only the server sets this property.
fn is_read_only(document: &Value, schema: &Value) -> bool {
    schema["readOnly"] == true
        || resolve(document, schema).is_ok_and(|schema| schema["readOnly"] == true)
}

/// A referenced schema together with the keywords that stood beside its `$ref`.
fn merge(referenced: Value, mut beside: Map<String, Value>) -> Value {
    match referenced {
        Value::Object(mut keywords)
            if beside
                .keys()
                .all(|keyword| ANNOTATIONS.contains(&keyword.as_str())) =>
        {
            keywords.append(&mut beside);
            keywords.into()
        }
        _ => json!({"allOf": [referenced, beside]}),
    }
}

/// OpenAPI 3.0 writes an exclusive bound as a flag beside the inclusive one.
fn convert_exclusive_bounds(schema: &mut Map<String, Value>) {
    for (exclusive, inclusive) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        if let Some(is_exclusive) = schema.get(exclusive).and_then(Value::as_bool) {
            schema.shift_remove(exclusive);
            if is_exclusive && let Some(bound) = schema.shift_remove(inclusive) {
                schema.insert(exclusive.into(), bound);
            }
        }
    }
}

fn or_null(mut schema: Value) -> Value {
    let Some(keywords) = schema.as_object_mut() else {
        return schema;
    };
    // Generators write `{nullable: true}` alone, as a branch of a choice, to mean null.
    if keywords.is_empty() {
        return json!({"type": "null"});
    }
    let is_composed = ["$ref", "allOf", "anyOf", "oneOf"]
        .iter()
        .any(|keyword| keywords.contains_key(*keyword));
    if is_composed {
        return json!({"anyOf": [schema, {"type": "null"}]});
    }
    if let Some(kind @ Value::String(_)) = keywords.get_mut("type") {
        *kind = json!([kind.take(), "null"]);
    }
    if let Some(Value::Array(options)) = keywords.get_mut("enum")
        && !options.contains(&Value::Null)
    {
        options.push(Value::Null);
    }
    schema
}
