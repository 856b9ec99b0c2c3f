//! Finds where one JSON Schema lets through what another refuses.

use std::collections::HashSet;
use std::ptr;

use serde_json::{Map, Value, json};

use crate::descriptor::Descriptor;
use crate::json::{child_path, entries};

const MAX_DEPTH: usize = 64;
const LOWER_BOUNDS: [&str; 3] = ["minimum", "minLength", "minItems"];
const UPPER_BOUNDS: [&str; 3] = ["maximum", "maxLength", "maxItems"];

/// The schema of what is sent, bound arguments included, with each argument renamed or left out.
pub(super) fn sent_schema(
    descriptor: &Descriptor,
    rename: impl Fn(&str) -> Option<String>,
) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for name in descriptor.argument_names() {
        let Some(new_name) = rename(name) else {
            continue;
        };
        if descriptor.requires(name) {
            required.push(new_name.clone());
        }
        properties.insert(new_name, argument_schema(descriptor, name));
    }
    let mut schema = descriptor.parameters.clone();
    schema["properties"] = properties.into();
    schema["required"] = required.into();
    schema
}

/// An argument's declared schema, or one that allows anything.
pub(super) fn argument_schema(descriptor: &Descriptor, name: &str) -> Value {
    let declared = descriptor.parameters["properties"].get(name);
    declared.cloned().unwrap_or_else(|| json!({}))
}

/// The ways in which arguments that fit `ours` may not fit `live`.
pub(super) fn breaking_changes(ours: &Value, live: &Value) -> Vec<String> {
    let mut comparison = Comparison {
        our_root: ours,
        live_root: live,
        seen: HashSet::new(),
        changes: Vec::new(),
    };
    comparison.compare(ours, live, "", 0);
    comparison.changes
}

struct Comparison<'a> {
    our_root: &'a Value,
    live_root: &'a Value,
    /// Pairs that have been compared, so that recursive schemas end.
    seen: HashSet<(*const Value, *const Value)>,
    changes: Vec<String>,
}

impl Comparison<'_> {
    fn compare(&mut self, ours: &Value, live: &Value, path: &str, depth: usize) {
        let ours = resolve(self.our_root, ours);
        let live = resolve(self.live_root, live);
        let pair = (ptr::from_ref(ours), ptr::from_ref(live));
        if !live.is_object() || depth > MAX_DEPTH || !self.seen.insert(pair) {
            return;
        }
        self.compare_types(ours, live, path);
        self.compare_bounds(ours, live, path);
        self.compare_properties(ours, live, path, depth);
        self.compare_subschemas(ours, live, path, depth);
    }

    fn compare_types(&mut self, ours: &Value, live: &Value, path: &str) {
        let live_types = list(&live["type"]);
        let is_accepted = list(&ours["type"]).iter().all(|kind| {
            live_types.contains(kind)
                || (kind == "integer" && live_types.contains(&"number".into()))
        });
        if !live_types.is_empty() && !is_accepted {
            self.changes.push(format!(
                "`{path}` is now of type {}, not {}",
                live["type"], ours["type"]
            ));
        }
        let Some(live_options) = live["enum"].as_array() else {
            return;
        };
        for option in list(&ours["enum"]) {
            if !live_options.contains(option) {
                self.changes
                    .push(format!("`{path}` no longer takes {option}"));
            }
        }
    }

    fn compare_bounds(&mut self, ours: &Value, live: &Value, path: &str) {
        for keyword in LOWER_BOUNDS.into_iter().chain(UPPER_BOUNDS) {
            let (Some(old), Some(new)) = (ours[keyword].as_f64(), live[keyword].as_f64()) else {
                continue;
            };
            let is_tighter = if LOWER_BOUNDS.contains(&keyword) {
                new > old
            } else {
                new < old
            };
            if is_tighter {
                self.changes
                    .push(format!("`{path}` now has {keyword} {new}, not {old}"));
            }
        }
    }

    fn compare_properties(&mut self, ours: &Value, live: &Value, path: &str, depth: usize) {
        for name in list(&live["required"]) {
            if !list(&ours["required"]).contains(name) {
                let path = child_path(path, name.as_str().unwrap_or_default());
                self.changes.push(format!("`{path}` is now required"));
            }
        }
        let takes_any_name = live.get("properties").is_none()
            || !matches!(
                live["additionalProperties"],
                Value::Null | Value::Bool(false)
            );
        for (name, property) in entries(&ours["properties"]) {
            let path = child_path(path, name);
            match live["properties"].get(name) {
                Some(other) => self.compare(property, other, &path, depth + 1),
                None if takes_any_name => {}
                None => self
                    .changes
                    .push(format!("`{path}` is not known to the service")),
            }
        }
    }

    fn compare_subschemas(&mut self, ours: &Value, live: &Value, path: &str, depth: usize) {
        for keyword in ["items", "additionalProperties", "allOf", "anyOf", "oneOf"] {
            let old = list(&ours[keyword]);
            let new = list(&live[keyword]);
            // Branches can be paired only while there are as many of them.
            if old.len() == new.len() {
                for (old, new) in old.iter().zip(new) {
                    self.compare(old, new, path, depth + 1);
                }
            } else if matches!(keyword, "anyOf" | "oneOf") && (1..old.len()).contains(&new.len()) {
                self.changes.push(format!(
                    "`{path}` now has {} forms, not {}",
                    new.len(),
                    old.len()
                ));
            }
        }
    }
}

/// The value of a keyword that takes one item or a list of them.
fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// The schema itself, behind any reference or "or null" that wraps it.
fn resolve<'a>(root: &'a Value, mut schema: &'a Value) -> &'a Value {
    for _ in 1..MAX_DEPTH {
        let inner = match (schema["$ref"].as_str(), list(&schema["anyOf"])) {
            (Some(reference), _) => root.pointer(reference.trim_start_matches('#')),
            (None, [only, null]) if null["type"] == "null" => Some(only),
            _ => None,
        };
        let Some(inner) = inner else { break };
        schema = inner;
    }
    schema
}
