use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use signalbox_knowledge::{Evaluation, Fit, Judgments, Quality};

use crate::commands::Output;
use crate::commands::kb::{How, Which};

#[derive(Args)]
pub struct Retrieval {
    #[command(flatten)]
    which: Which,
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
    how: How,
    #[command(flatten)]
    output: Output,
}

impl Retrieval {
    /// Blocks.
    pub fn run(self) -> Result<()> {
        let judgments = Judgments::read(&self.queries, &self.qrels)?;
        let snapshot = self.which.snapshot(self.how.at.as_deref())?;
        self.output.print(
            &snapshot.evaluate(&judgments, &self.how.options(), self.fit)?,
            words,
        )
    }
}

fn words(
    Evaluation {
        version,
        queries,
        quality,
        answered,
        milliseconds,
        baselines,
        fit,
    }: &Evaluation,
) -> String {
    let row = |name: &str,
               Quality {
                   ndcg_at_10,
                   recall_at_5,
                   recall_at_10,
                   mrr_at_10,
               }: &Quality| {
        format!("{name:10} {ndcg_at_10:8.3} {recall_at_5:9.3} {recall_at_10:10.3} {mrr_at_10:7.3}")
    };
    let mut lines = vec![
        format!(
            "{queries} queries on {version}, {milliseconds:.1} ms each; {:.0}% would get passages",
            100.0 * answered
        ),
        format!(
            "{:10} {:>8} {:>9} {:>10} {:>7}",
            "", "nDCG@10", "recall@5", "recall@10", "MRR@10"
        ),
        row("as served", quality),
    ];
    lines.extend(baselines.iter().map(|(name, quality)| row(name, quality)));
    if let Some(Fit {
        weight,
        held_out_ndcg_at_10: fitted,
        present_ndcg_at_10: present,
    }) = fit
    {
        lines.push(format!(
            "fitting gives {fitted:.3} on held-out queries, against {present:.3} now"
        ));
        let weight = serde_json::to_string(weight).unwrap_or_default();
        lines.push(if fitted > present {
            format!("set `weight: {weight}`")
        } else {
            "keep the present weight".to_owned()
        });
    }
    lines.join("\n")
}
