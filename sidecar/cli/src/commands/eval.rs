//! `signalbox eval …`: quality on labelled data.

mod classifier;
mod retrieval;
mod tools;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Eval {
    /// Classify rows of `text` and `label`, which may have a `history`.
    Intents(classifier::LabelledRows),
    /// Rewrite rows of `query` and `history`, and compare each with its `rewrite`.
    Rewrite(classifier::LabelledRows),
    /// How well a knowledge base finds judged documents, and the weight that suits them.
    Retrieval(retrieval::Retrieval),
    /// How often selection keeps the tools that a request needs.
    Tools(tools::EvalTools),
}

impl Eval {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Intents(rows) => rows.intents().await,
            Self::Rewrite(rows) => rows.rewrite().await,
            Self::Retrieval(command) => tokio::task::block_in_place(|| command.run()),
            Self::Tools(command) => command.run(),
        }
    }
}
