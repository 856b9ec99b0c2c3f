use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use signalbox_files::read_rows;
use signalbox_tools::operate::{Recall, recall};
use signalbox_tools::{Card, Registry};

use crate::commands::{ConfigFile, Output};

#[derive(Args)]
pub struct EvalTools {
    /// Rows of {text, tools}, or a folder that holds them as queries.jsonl beside a tools.jsonl.
    queries: PathBuf,
    /// Rows of {name, description, parameters} to choose from, in place of the config's tools.
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// How many tools to keep.
    #[arg(short, long, default_value_t = 12)]
    k: usize,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    output: Output,
}

impl EvalTools {
    pub fn run(self) -> Result<()> {
        let Self {
            mut queries,
            mut tools,
            k,
            config,
            output,
        } = self;
        if queries.is_dir() {
            tools =
                tools.or_else(|| Some(queries.join("tools.jsonl")).filter(|file| file.exists()));
            queries.push("queries.jsonl");
        }
        // With tools from a file, a config is needed only to name another embedder.
        let has_config =
            tools.is_none() || config.path.exists() || config.path.as_os_str() != "signalbox.yaml";
        let registry = if has_config {
            config.load()?.tools
        } else {
            Registry::default()
        };
        let cards: Vec<Card> = match &tools {
            Some(file) => read_rows(file, &["name", "description"])?
                .into_iter()
                .map(|row| row.value)
                .collect(),
            None => registry.tools().map(|tool| tool.card()).collect(),
        };
        let origin = tools.as_deref().unwrap_or(registry.base_dir());
        let report = recall(registry.open_embedder()?, &cards, origin, &queries, k)?;
        output.print(&report, |Recall { tools, queries, k, recall, complete, top_1, ms_per_query }| {
            format!(
                "recall@{k} {recall:.4}, all needed tools kept {complete:.4}, first choice right {top_1:.4}\n\
                 {queries} requests, {tools} tools, {ms_per_query:.2} ms a request"
            )
        })
    }
}
