//! `signalbox eval retrieval`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use signalbox_knowledge::{Evaluation, Fit, Judgments, Quality};

use crate::commands::kb::{BaseOptions, SearchOptions};
use crate::output::Output;

#[derive(Args)]
pub struct Retrieval {
    #[command(flatten)]
    base: BaseOptions,
    /// Rows of `_id` and `text`, and of `tenant` where there are tenants.
    #[arg(long, value_name = "FILE")]
    queries: PathBuf,
    /// Rows of `query-id`, `corpus-id` and `score`, as in BEIR.
    #[arg(long, value_name = "FILE")]
    qrels: PathBuf,
    /// Also find the `weight` that suits these judgments best.
    #[arg(long)]
    fit: bool,
    #[command(flatten)]
    search: SearchOptions,
    #[command(flatten)]
    output: Output,
}

impl Retrieval {
    /// Blocks.
    pub fn run(self) -> Result<()> {
        let judgments = Judgments::read(&self.queries, &self.qrels)?;
        let snapshot = self.base.snapshot(self.search.at.as_deref())?;
        let evaluation = snapshot.evaluate(&judgments, &self.search.retrieval(), self.fit)?;
        self.output.print(&evaluation, render)
    }
}

fn render(evaluation: &Evaluation) -> String {
    let summary = format!(
        "{} queries on {}, {:.1} ms each; {:.0}% would get passages",
        evaluation.queries,
        evaluation.version,
        evaluation.milliseconds,
        100.0 * evaluation.answered
    );
    let header = format!(
        "{:10} {:>8} {:>9} {:>10} {:>7}",
        "", "nDCG@10", "recall@5", "recall@10", "MRR@10"
    );
    let mut lines = vec![
        summary,
        header,
        render_row("as served", &evaluation.quality),
    ];
    for (name, quality) in &evaluation.baselines {
        lines.push(render_row(name, quality));
    }
    lines.extend(evaluation.fit.as_ref().map(render_fit));
    lines.join("\n")
}

fn render_row(name: &str, quality: &Quality) -> String {
    format!(
        "{name:10} {:8.3} {:9.3} {:10.3} {:7.3}",
        quality.ndcg_at_10, quality.recall_at_5, quality.recall_at_10, quality.mrr_at_10
    )
}

fn render_fit(fit: &Fit) -> String {
    let fitted = fit.held_out_ndcg_at_10;
    let present = fit.present_ndcg_at_10;
    let advice = if fitted > present {
        let weight = serde_json::to_string(&fit.weight).unwrap_or_default();
        format!("set `weight: {weight}`")
    } else {
        "keep the present weight".to_owned()
    };
    format!("fitting gives {fitted:.3} on held-out queries, against {present:.3} now\n{advice}")
}
