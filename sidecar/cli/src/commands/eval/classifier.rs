//! `eval intents` and `eval rewrite`.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use signalbox_classifier::eval::Evaluator;
use signalbox_compiler::config::Config;
use signalbox_server::{Asker, Sidecar};

use crate::options::ConfigFile;
use crate::output::Output;

#[derive(Args)]
pub struct LabelledRows {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    output: Output,
    /// The labelled rows: JSON lines or CSV.
    file: PathBuf,
    /// Really call the LLM judge and the LLM rewrite.
    #[arg(long)]
    call: bool,
    /// The tenant on whose behalf they are called.
    #[arg(long, requires = "call")]
    tenant: Option<String>,
}

impl LabelledRows {
    pub async fn intents(&self) -> Result<()> {
        self.report(async |evaluator, config| {
            Ok(evaluator.intents(&config.intents, &self.file).await?)
        })
        .await
    }

    pub async fn rewrite(&self) -> Result<()> {
        self.report(async |evaluator, _| Ok(evaluator.rewrite(&self.file).await?))
            .await
    }

    async fn report<R: Serialize + Display>(
        &self,
        measure: impl AsyncFnOnce(&Evaluator<'_>, &Config) -> Result<R>,
    ) -> Result<()> {
        let mut project = self.config.load()?;
        // Nothing is searched here, and opening a knowledge base may mean building it.
        project.config.knowledge.clear();
        let sidecar = Sidecar::open(project, String::new()).await?;
        let generation = sidecar.current();
        let bundle = &*generation.bundle;
        let asker = Asker {
            sidecar: &sidecar,
            policy: &bundle.policy,
            tenant: self.tenant.as_deref(),
            may_call: true,
        };
        let upstreams = self.call.then_some(&asker as _);
        let evaluator = Evaluator {
            bundle,
            refiner: &generation.compiled.refiner,
            upstreams,
        };
        let report = measure(&evaluator, &generation.project.config).await?;
        self.output.print(&report, R::to_string)
    }
}
