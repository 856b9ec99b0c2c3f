//! Reads a tokenizer's JSON files.

use std::error::Error;
use std::path::Path;

use serde_json::Value;
use signalbox_files::read_text;

/// Errors come from several libraries, and are only ever shown.
pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub(super) fn read_json(file: &Path) -> Result<Value> {
    let text = read_text(file)?;
    serde_json::from_str(&text).map_err(|error| format!("{}: {error}", file.display()).into())
}
