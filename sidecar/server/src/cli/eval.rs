//! `signalbox eval …`: quality on labelled data.

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Eval {
    /// How often selection keeps the tools that a request needs.
    Tools(super::tool::EvalTools),
}

impl Eval {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Tools(command) => command.run(),
        }
    }
}
