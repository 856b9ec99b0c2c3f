//! An allowlist of fields, and their new names.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::descriptor::policy::ResultPolicy;
use crate::descriptor::{DescriptorError, ensure};

/// The fields in which APIs explain a refusal.
const EXPLANATIONS: [&str; 7] = [
    "error", "errors", "message", "detail", "title", "code", "reason",
];

/// The rule for one value. A list's rule applies to each of its items.
#[derive(Debug, Default)]
pub(crate) struct FieldFilter {
    /// Whether only `children` are kept.
    is_allowlist: bool,
    children: HashMap<String, FieldFilter>,
    new_name: Option<String>,
}

impl FieldFilter {
    pub fn new(policy: &ResultPolicy) -> Result<Self, DescriptorError> {
        let mut root = Self::default();
        for path in &policy.fields {
            root.keep(path);
        }
        for (path, new_name) in &policy.rename {
            root.rename(path, new_name)?;
        }
        root.ensure_distinct_names()?;
        Ok(root)
    }

    fn keep(&mut self, path: &str) {
        let mut rule = self;
        for name in path.split('.') {
            rule.is_allowlist = true;
            rule = rule.children.entry(name.to_owned()).or_default();
        }
    }

    fn rename(&mut self, path: &str, new_name: &str) -> Result<(), DescriptorError> {
        let mut rule = self;
        for name in path.split('.') {
            let is_kept = !rule.is_allowlist || rule.children.contains_key(name);
            let cause = format!("`{path}` is renamed, but `fields` does not keep it");
            ensure(is_kept, "result/rename", cause)?;
            rule = rule.children.entry(name.to_owned()).or_default();
        }
        rule.new_name = Some(new_name.to_owned());
        Ok(())
    }

    fn ensure_distinct_names(&self) -> Result<(), DescriptorError> {
        let mut names = HashSet::new();
        for (name, rule) in &self.children {
            let name = rule.new_name.as_ref().unwrap_or(name);
            let cause = format!("two fields would be named `{name}`");
            ensure(names.insert(name), "result/rename", cause)?;
            rule.ensure_distinct_names()?;
        }
        Ok(())
    }

    /// Whether a reply must have fields to be of any use.
    pub fn is_allowlist(&self) -> bool {
        self.is_allowlist
    }

    pub fn apply(&self, value: Value) -> Value {
        if self.children.is_empty() {
            return value;
        }
        match value {
            Value::Array(items) => items.into_iter().map(|item| self.apply(item)).collect(),
            Value::Object(fields) => self.apply_to_object(fields).into(),
            // Text where fields were expected could hold anything.
            _ if self.is_allowlist => Value::Null,
            _ => value,
        }
    }

    fn apply_to_object(&self, fields: Map<String, Value>) -> Map<String, Value> {
        let mut kept = Map::new();
        for (name, value) in fields {
            if let Some(rule) = self.children.get(&name) {
                kept.insert(rule.new_name.clone().unwrap_or(name), rule.apply(value));
            } else if !self.is_allowlist && !self.is_new_name(&name) {
                kept.insert(name, value);
            }
        }
        kept
    }

    fn is_new_name(&self, name: &str) -> bool {
        self.children
            .values()
            .any(|rule| rule.new_name.as_deref() == Some(name))
    }

    /// Under an allowlist a refusal keeps only its explanation, since it may carry the whole
    /// record.
    pub fn apply_to_refusal(&self, details: &mut Value) {
        match details {
            Value::Object(fields) if self.is_allowlist => {
                fields.retain(|name, _| EXPLANATIONS.contains(&name.as_str()));
            }
            Value::Array(items) => {
                for item in items {
                    self.apply_to_refusal(item);
                }
            }
            _ => {}
        }
    }
}
