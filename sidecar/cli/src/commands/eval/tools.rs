//! `signalbox eval tools`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use signalbox_files::read_rows;
use signalbox_tools::operate::{Recall, recall};
use signalbox_tools::{Card, Registry};

use crate::options::{ConfigFile, DEFAULT_CONFIG};
use crate::output::Output;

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
        let tools_file = self.tools_file();
        // With tools from a file, a config is needed only to name another embedder.
        let has_config = self.config.path.exists() || self.config.path != Path::new(DEFAULT_CONFIG);
        let registry = if has_config || tools_file.is_none() {
            self.config.load()?.tools
        } else {
            Registry::default()
        };
        let cards = match &tools_file {
            Some(file) => read_cards(file)?,
            None => registry.tools().map(|tool| tool.card()).collect(),
        };
        let origin = tools_file.as_deref().unwrap_or(registry.base_dir());
        let embedder = registry.open_embedder()?;
        let report = recall(embedder, &cards, origin, &self.queries_file(), self.k)?;
        self.output.print(&report, render)
    }

    fn queries_file(&self) -> PathBuf {
        if self.queries.is_dir() {
            self.queries.join("queries.jsonl")
        } else {
            self.queries.clone()
        }
    }

    fn tools_file(&self) -> Option<PathBuf> {
        if self.tools.is_some() {
            return self.tools.clone();
        }
        let beside_queries = self.queries.join("tools.jsonl");
        beside_queries.exists().then_some(beside_queries)
    }
}

fn read_cards(file: &Path) -> Result<Vec<Card>> {
    let rows = read_rows(file, &["name", "description"])?;
    Ok(rows.into_iter().map(|row| row.value).collect())
}

fn render(report: &Recall) -> String {
    let quality = format!(
        "recall@{} {:.4}, all needed tools kept {:.4}, first choice right {:.4}",
        report.k, report.recall, report.complete, report.top_1
    );
    format!(
        "{quality}\n{} requests, {} tools, {:.2} ms a request",
        report.queries, report.tools, report.ms_per_query
    )
}
