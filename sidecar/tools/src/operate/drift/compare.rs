//! Finds where one JSON Schema lets through what another refuses.

use std::{collections::HashSet, ptr};

use serde_json::Value;

const MAX_DEPTH: usize = 64;

/// The ways in which arguments that fit `ours` may not fit `live`.
pub(super) fn breaking_changes(ours: &Value, live: &Value) -> Vec<String> {
    let mut comparison = Comparison {
        roots: (ours, live),
        seen: HashSet::new(),
        changes: Vec::new(),
    };
    comparison.compare(ours, live, "", 0);
    comparison.changes
}

struct Comparison<'a> {
    roots: (&'a Value, &'a Value),
    /// Pairs that have been compared, so that recursive schemas end.
    seen: HashSet<(*const Value, *const Value)>,
    changes: Vec<String>,
}

fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// The schema itself, behind any reference or "or null" that wraps it.
fn unwrap<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let inner = |schema: &&'a Value| match (schema["$ref"].as_str(), list(&schema["anyOf"])) {
        (Some(reference), _) => root.pointer(reference.trim_start_matches('#')),
        (_, [only, null]) if null["type"] == "null" => Some(only),
        _ => None,
    };
    std::iter::successors(Some(schema), inner)
        .take(MAX_DEPTH)
        .last()
        .unwrap_or(schema)
}

impl<'a> Comparison<'a> {
    fn compare(&mut self, ours: &'a Value, live: &'a Value, path: &str, depth: usize) {
        let (ours, live) = (unwrap(self.roots.0, ours), unwrap(self.roots.1, live));
        if !live.is_object()
            || depth > MAX_DEPTH
            || !self.seen.insert((ptr::from_ref(ours), ptr::from_ref(live)))
        {
            return;
        }
        self.compare_values(ours, live, path);
        let child = |name: &str| {
            if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        for name in list(&live["required"])
            .iter()
            .filter(|name| !list(&ours["required"]).contains(name))
        {
            self.changes.push(format!(
                "`{}` is now required",
                child(name.as_str().unwrap_or_default())
            ));
        }
        let is_open = !matches!(
            live["additionalProperties"],
            Value::Null | Value::Bool(false)
        );
        for (name, property) in ours["properties"].as_object().into_iter().flatten() {
            match live["properties"].get(name) {
                Some(other) => self.compare(property, other, &child(name), depth + 1),
                None if is_open || live.get("properties").is_none() => {}
                None => self
                    .changes
                    .push(format!("`{}` is not known to the service", child(name))),
            }
        }
        for keyword in ["items", "additionalProperties", "allOf", "anyOf", "oneOf"] {
            let (mine, theirs) = (list(&ours[keyword]), list(&live[keyword]));
            // Branches can be paired only while there are as many of them.
            if mine.len() == theirs.len() {
                mine.iter()
                    .zip(theirs)
                    .for_each(|(mine, theirs)| self.compare(mine, theirs, path, depth + 1));
            } else if keyword.ends_with("Of")
                && keyword != "allOf"
                && (1..mine.len()).contains(&theirs.len())
            {
                self.changes.push(format!(
                    "`{path}` now has {} forms, not {}",
                    theirs.len(),
                    mine.len()
                ));
            }
        }
    }

    fn compare_values(&mut self, ours: &Value, live: &Value, path: &str) {
        let types = list(&live["type"]);
        let is_accepted = |kind: &Value| {
            types.contains(kind) || (kind == "integer" && types.contains(&"number".into()))
        };
        if !types.is_empty() && !list(&ours["type"]).iter().all(is_accepted) {
            self.changes.push(format!(
                "`{path}` is now of type {}, not {}",
                live["type"], ours["type"]
            ));
        }
        if let Some(options) = live["enum"].as_array() {
            for gone in list(&ours["enum"])
                .iter()
                .filter(|option| !options.contains(option))
            {
                self.changes
                    .push(format!("`{path}` no longer takes {gone}"));
            }
        }
        for keyword in [
            "minimum",
            "minLength",
            "minItems",
            "maximum",
            "maxLength",
            "maxItems",
        ] {
            if let (Some(mine), Some(theirs)) = (ours[keyword].as_f64(), live[keyword].as_f64())
                && if keyword.starts_with("min") {
                    theirs > mine
                } else {
                    theirs < mine
                }
            {
                self.changes
                    .push(format!("`{path}` now has {keyword} {theirs}, not {mine}"));
            }
        }
    }
}
