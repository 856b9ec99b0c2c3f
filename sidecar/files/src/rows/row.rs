use serde_json::{Map, Value};

/// One row of a data file.
#[derive(Debug, Clone, PartialEq)]
pub struct Row<T> {
    /// The line on which the row starts, counted from 1.
    pub line: u64,
    /// The row's content.
    pub value: T,
}

/// A row's values by column name.
pub(super) type Fields = Map<String, Value>;

pub(super) fn column_name(name: &str) -> String {
    name.trim().to_lowercase()
}
