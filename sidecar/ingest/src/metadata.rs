//! The fields that describe a document, and that searches filter on.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A document's fields, by lower-cased name.
pub type Metadata = BTreeMap<String, Vec<String>>;

/// One value or a list of them. Numbers and booleans are compared as text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
pub struct Values(pub Vec<String>);

impl TryFrom<Value> for Values {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let values = match value {
            Value::Array(values) => values,
            single => vec![single],
        };
        let texts = values.into_iter().map(scalar_to_text);
        Ok(Self(texts.collect::<Result<_, _>>()?))
    }
}

fn scalar_to_text(value: Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("expected a text, number or boolean, or a list of them"),
    }
}
