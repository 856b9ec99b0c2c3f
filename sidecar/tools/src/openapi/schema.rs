//! Turns OpenAPI's schemas into one self-contained JSON Schema.
//!
//! A schema that a tool uses once is written in place, which models read best. One that it uses
//! more often goes under `$defs`. That covers recursion, since a cycle is entered at a schema that
//! is referred to twice, and it keeps the output no larger than the input.

use std::collections::{BTreeMap, HashMap, HashSet};

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::unique_name;

/// Keywords whose value is a schema or a list of schemas.
const NESTING: [&str; 15] = [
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
const NAMING: [&str; 3] = ["properties", "patternProperties", "dependentSchemas"];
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

fn target<'a>(document: &'a Value, reference: &str) -> Result<&'a Value, String> {
    let outside =
        || format!("`{reference}` is in another file; bundle the document into one first");
    let pointer =
        percent_decode_str(reference.strip_prefix('#').ok_or_else(outside)?).decode_utf8_lossy();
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

/// The schemas directly inside one.
fn children(schema: &Value) -> impl Iterator<Item = &Value> {
    let nested = NESTING.iter().filter_map(|keyword| schema.get(keyword));
    let listed = nested.flat_map(|value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
    });
    listed.chain(
        NAMING
            .iter()
            .filter_map(|keyword| schema[keyword].as_object())
            .flat_map(Map::values),
    )
}

/// `root`, whose references point into `document`, as a JSON Schema that stands alone.
pub(super) fn standalone(document: &Value, root: &Value) -> Result<Value, String> {
    let mut converter = Converter {
        document,
        uses: HashMap::new(),
        names: HashMap::new(),
        taken: HashSet::new(),
        wanted: Vec::new(),
    };
    let mut unvisited = vec![root];
    while let Some(schema) = unvisited.pop() {
        unvisited.extend(children(schema));
        if let Some(reference) = schema["$ref"].as_str() {
            resolve(document, schema)?;
            if *converter
                .uses
                .entry(reference)
                .and_modify(|uses| *uses += 1)
                .or_insert(1)
                == 1
            {
                unvisited.push(target(document, reference)?);
            }
        }
    }
    let mut schema = converter.convert(root, 0)?;
    let mut definitions = BTreeMap::new();
    while let Some((name, reference)) = converter.wanted.pop() {
        definitions.insert(name, converter.convert(target(document, reference)?, 0)?);
    }
    if !definitions.is_empty() {
        schema["$defs"] = json!(definitions);
    }
    Ok(schema)
}

struct Converter<'a> {
    document: &'a Value,
    uses: HashMap<&'a str, usize>,
    /// Each shared reference's name under `$defs`.
    names: HashMap<&'a str, String>,
    taken: HashSet<String>,
    /// Definitions that are named and not yet converted.
    wanted: Vec<(String, &'a str)>,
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
                (keyword, _)
                    if keyword == "$ref"
                        || keyword.starts_with("x-")
                        || DROPPED.contains(&keyword) =>
                {
                    continue;
                }
                (keyword, _) if NESTING.contains(&keyword) => self.convert(value, depth + 1)?,
                (keyword, Value::Object(named)) if NAMING.contains(&keyword) => {
                    let sendable = named
                        .iter()
                        .filter(|(_, schema)| !is_read_only(self.document, schema));
                    let sendable: Vec<_> = sendable.collect();
                    let entries = sendable
                        .into_iter()
                        .map(|(name, schema)| Ok((name.clone(), self.convert(schema, depth + 1)?)));
                    Value::Object(entries.collect::<Result<_, String>>()?)
                }
                ("required", Value::Array(names)) => {
                    let property =
                        |name: &Value| &schema["properties"][name.as_str().unwrap_or_default()];
                    names
                        .iter()
                        .filter(|name| !is_read_only(self.document, property(name)))
                        .cloned()
                        .collect()
                }
                // Some generators mark a property itself as required, which no draft in use allows.
                ("required", _) => continue,
                _ => value.clone(),
            };
            converted.insert(keyword.clone(), value);
        }
        modernise_bounds(&mut converted);
        let converted = match schema["$ref"].as_str() {
            Some(reference) => merge(self.referenced(reference, depth)?, converted),
            None => converted.into(),
        };
        Ok(if schema["nullable"] == true {
            or_null(converted)
        } else {
            converted
        })
    }

    fn referenced(&mut self, reference: &'a str, depth: usize) -> Result<Value, String> {
        if self.uses.get(reference) == Some(&1) && depth < MAX_INLINE_DEPTH {
            return self.convert(target(self.document, reference)?, depth + 1);
        }
        let name = self.names.entry(reference).or_insert_with(|| {
            let name = unique_name(
                reference.rsplit('/').next().unwrap_or_default(),
                &mut self.taken,
            );
            self.wanted.push((name.clone(), reference));
            name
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
fn modernise_bounds(schema: &mut Map<String, Value>) {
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
