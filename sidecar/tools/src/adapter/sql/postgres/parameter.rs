//! JSON values as PostgreSQL parameters.

use std::error::Error;

use bytes::BytesMut;
use serde_json::Value;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::json::as_text;

/// A bound parameter in PostgreSQL's text format, which the server reads as whatever type the
/// statement needs.
#[derive(Debug)]
pub(super) struct TextParameter<'a>(pub &'a Value);

impl ToSql for TextParameter<'_> {
    fn to_sql(
        &self,
        sql_type: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let text = match (self.0, sql_type.kind()) {
            (Value::Null, _) => return Ok(IsNull::Yes),
            (value, _) if [Type::JSON, Type::JSONB].contains(sql_type) => value.to_string().into(),
            (Value::Array(items), Kind::Array(_)) => array_literal(items).into(),
            (value, _) => as_text(value),
        };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn array_literal(items: &[Value]) -> String {
    let elements: Vec<String> = items.iter().map(array_element).collect();
    format!("{{{}}}", elements.join(","))
}

fn array_element(item: &Value) -> String {
    if item.is_null() {
        return "NULL".to_owned();
    }
    let escaped = as_text(item).replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{escaped}\"")
}
