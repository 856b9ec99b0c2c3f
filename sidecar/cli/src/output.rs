//! What commands print, and how they exit.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;

/// The `--json` option.
#[derive(Args)]
pub struct Output {
    /// Print JSON.
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints `report` as JSON, or as the text that `render` makes of it.
    pub fn print<T>(&self, report: &T, render: impl FnOnce(&T) -> String) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        if self.json {
            print(&serde_json::to_string_pretty(report)?)
        } else {
            print(&render(report))
        }
    }
}

/// Prints a line. A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// The JSON Schema of `T`, as a file holds it.
pub fn json_schema<T: JsonSchema>() -> String {
    format!("{:#}\n", schemars::schema_for!(T).as_value())
}

/// The start of `text` on one line, in at most `max_characters`.
pub fn excerpt(text: &str, max_characters: usize) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ").chars().take(max_characters).collect()
}

pub fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
