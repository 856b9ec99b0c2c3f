//! Kubernetes objects, their names and their YAML.

use anyhow::Result;
use serde_json::{Value, json};
use signalbox_protocol::bundle::digest;

/// The name of what is rendered once, and the start of every other name.
pub(crate) const NAME: &str = "signalbox";
/// With the prefix and a hash, this stays within a DNS label's 63 characters.
const MAX_NAME_CHARACTERS: usize = 40;
const HASH_CHARACTERS: usize = 8;

/// One Kubernetes object, and why it is needed.
pub struct Manifest {
    /// What it is for, which is printed as a comment above it.
    pub comment: String,
    /// The resource itself.
    pub object: Value,
}

impl Manifest {
    /// `kind` is `group/version/Kind`. Fields of `spec` that are null are left out.
    pub(crate) fn new(
        kind: &str,
        namespace: &str,
        name: &str,
        comment: impl Into<String>,
        mut spec: Value,
    ) -> Self {
        drop_nulls(&mut spec);
        let (api_version, kind) = kind.rsplit_once('/').unwrap_or_default();
        let object = json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {
                "name": name,
                "namespace": namespace,
                "labels": {"app.kubernetes.io/part-of": NAME},
            },
            "spec": spec,
        });
        Self {
            comment: comment.into(),
            object,
        }
    }

    pub(crate) fn prepend_comment(&mut self, line: &str) {
        self.comment = format!("{line}\n{}", self.comment);
    }
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// One YAML document for each manifest, under a comment that explains it.
pub fn to_yaml(manifests: &[Manifest]) -> Result<String> {
    let mut yaml = String::new();
    for manifest in manifests {
        yaml += "---\n";
        for line in manifest.comment.lines() {
            yaml += &format!("# {line}\n");
        }
        yaml += &serde_saphyr::to_string(&manifest.object)?;
    }
    Ok(yaml)
}

/// A DNS label for `name`. Names that differ keep labels that differ.
pub(crate) fn resource_name(name: &str) -> String {
    let label: String = name
        .chars()
        .map(label_char)
        .take(MAX_NAME_CHARACTERS)
        .collect();
    if label == name && !label.ends_with('-') {
        return format!("{NAME}-{label}");
    }
    let hash = &digest(name.as_bytes())[..HASH_CHARACTERS];
    format!("{NAME}-{label}-{hash}")
}

fn label_char(c: char) -> char {
    if c.is_ascii_alphanumeric() {
        c.to_ascii_lowercase()
    } else {
        '-'
    }
}
