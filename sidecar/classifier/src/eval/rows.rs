//! Reads labelled files.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use signalbox_files::{FileError, read_rows};
use signalbox_protocol::history::Turn;

use crate::error::Result;

/// An earlier message in a row's `history`.
#[derive(Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    /// The message as a turn, if it is the user's or the assistant's.
    pub fn to_turn(&self) -> Option<Turn<'_>> {
        let from_user = match self.role.as_str() {
            "user" => true,
            "assistant" => false,
            _ => return None,
        };
        Some(Turn {
            from_user,
            text: self.content.as_str().into(),
        })
    }
}

/// The rows of a file, which must have at least one.
pub fn read<T: DeserializeOwned>(file: &Path, columns: &[&str]) -> Result<Vec<T>> {
    let rows = read_rows(file, columns)?;
    if rows.is_empty() {
        return Err(FileError::new(file, "this file holds no rows").into());
    }
    Ok(rows.into_iter().map(|row| row.value).collect())
}
