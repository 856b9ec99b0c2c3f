//! Options that several commands take.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use signalbox_compiler::Project;

pub const DEFAULT_CONFIG: &str = "signalbox.yaml";

/// The `-c` option.
#[derive(Args)]
pub struct ConfigFile {
    /// The config file.
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = DEFAULT_CONFIG, global = true)]
    pub path: PathBuf,
}

impl ConfigFile {
    pub fn load(&self) -> Result<Project> {
        Ok(Project::load(&self.path)?)
    }
}

/// Reads the value of `--header`.
pub fn parse_header<Name, Value>(text: &str) -> Result<(Name, Value), &'static str>
where
    Name: FromStr,
    Value: FromStr,
{
    const EXPECTED: &str = "expected `name: value`";
    let (name, value) = text.split_once(':').ok_or(EXPECTED)?;
    let name = name.trim().parse().map_err(|_| EXPECTED)?;
    let value = value.trim().parse().map_err(|_| EXPECTED)?;
    Ok((name, value))
}
