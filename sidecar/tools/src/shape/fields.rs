//! A whitelist of fields, and their new names.

use std::collections::HashMap;

use serde_json::Value;

use crate::descriptor::{Flaw, ensure, policy::ResultPolicy};

/// The fields in which APIs explain a refusal.
const EXPLANATIONS: [&str; 7] = [
    "error", "errors", "message", "detail", "title", "code", "reason",
];

/// The rule for one value. A list's rule applies to each of its items.
#[derive(Debug, Default)]
pub(crate) struct Fields {
    /// Whether only `children` are kept.
    closed: bool,
    children: HashMap<String, Fields>,
    new_name: Option<String>,
}

impl Fields {
    pub fn new(policy: &ResultPolicy) -> Result<Self, Flaw> {
        let mut root = Self::default();
        for path in &policy.fields {
            path.split('.').fold(&mut root, |rule, name| {
                rule.closed = true;
                rule.children.entry(name.to_owned()).or_default()
            });
        }
        for (path, new_name) in &policy.rename {
            let mut rule = &mut root;
            for name in path.split('.') {
                let is_kept = !rule.closed || rule.children.contains_key(name);
                ensure(
                    is_kept,
                    "result/rename",
                    format!("`{path}` is renamed, but `fields` does not keep it"),
                )?;
                rule = rule.children.entry(name.to_owned()).or_default();
            }
            rule.new_name = Some(new_name.clone());
        }
        root.ensure_distinct_names()?;
        Ok(root)
    }

    fn ensure_distinct_names(&self) -> Result<(), Flaw> {
        let mut names = std::collections::HashSet::new();
        self.children.iter().try_for_each(|(name, rule)| {
            let name = rule.new_name.as_ref().unwrap_or(name);
            ensure(
                names.insert(name),
                "result/rename",
                format!("two fields would be named `{name}`"),
            )?;
            rule.ensure_distinct_names()
        })
    }

    /// Whether a reply must have fields to be of any use.
    pub fn is_whitelist(&self) -> bool {
        self.closed
    }

    pub fn apply(&self, value: Value) -> Value {
        match value {
            _ if self.children.is_empty() => value,
            Value::Array(items) => items.into_iter().map(|item| self.apply(item)).collect(),
            Value::Object(fields) => {
                let kept =
                    fields
                        .into_iter()
                        .filter_map(|(name, value)| match self.children.get(&name) {
                            Some(rule) => {
                                Some((rule.new_name.clone().unwrap_or(name), rule.apply(value)))
                            }
                            None if self.closed || self.is_new_name(&name) => None,
                            None => Some((name, value)),
                        });
                Value::Object(kept.collect())
            }
            // Text where fields were expected could hold anything.
            _ if self.closed => Value::Null,
            _ => value,
        }
    }

    fn is_new_name(&self, name: &str) -> bool {
        self.children
            .values()
            .any(|rule| rule.new_name.as_deref() == Some(name))
    }

    /// Under a whitelist a refusal keeps only its explanation, since it may carry the whole record.
    pub fn apply_to_refusal(&self, details: &mut Value) {
        match details {
            Value::Object(fields) if self.closed => {
                fields.retain(|name, _| EXPLANATIONS.contains(&name.as_str()))
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.apply_to_refusal(item)),
            _ => {}
        }
    }
}
