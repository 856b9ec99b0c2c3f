//! `signalbox eval …`: quality on labelled data.

mod understand;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Eval {
    /// Classify rows of `text` and `label`, which may have a `history`.
    Intents(understand::Labelled),
    /// Rewrite rows of `query` and `history`, and compare each with its `rewrite`.
    Rewrite(understand::Labelled),
    /// How often selection keeps the tools that a request needs.
    Tools(super::tool::EvalTools),
}

impl Eval {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Intents(rows) => rows.intents().await,
            Self::Rewrite(rows) => rows.rewrite().await,
            Self::Tools(command) => command.run(),
        }
    }
}
