//! `signalbox kb …`. It works on the stored versions, which a running sidecar follows.

mod options;
mod render;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use signalbox_knowledge::{DocKey, Query, RetrievalOptions};

pub use self::options::{BaseOptions, SearchOptions};
use crate::output::Output;

#[derive(Args)]
pub struct Kb {
    #[command(flatten)]
    base: BaseOptions,
    #[command(flatten)]
    output: Output,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Build a version from the sources, check it, and promote it if it passes.
    Build,
    /// List the kept versions.
    List,
    /// List the documents that differ between two versions, by default the last two.
    Diff {
        from: Option<String>,
        to: Option<String>,
    },
    /// Serve a version, even one that failed its checks, until the sources next change.
    Promote { version: String },
    /// Serve an earlier version, by default the previous one, and hold it until `release`.
    Rollback { version: Option<String> },
    /// End a rollback's hold, and serve the newest version that passed its checks.
    Release,
    /// Search.
    Search(Search),
    /// Remove a document from every kept version, and keep it out of later ones.
    Erase {
        doc_id: String,
        /// The tenant that owns it.
        #[arg(long)]
        tenant: Option<String>,
    },
    /// List the documents behind wrong answers, and what was asked in vain.
    Report {
        /// Also write examples.jsonl, queries.jsonl and qrels.tsv into this folder.
        #[arg(long, value_name = "DIR")]
        export: Option<PathBuf>,
    },
}

#[derive(Args)]
struct Search {
    query: String,
    /// How many hits.
    #[arg(short, long, default_value_t = 5)]
    k: usize,
    /// Search as this tenant.
    #[arg(long)]
    tenant: Option<String>,
    /// Show only what a route would inject.
    #[arg(long)]
    passages: bool,
    #[command(flatten)]
    options: SearchOptions,
}

impl Kb {
    /// Blocks.
    pub fn run(self) -> Result<()> {
        match &self.action {
            Action::Build => self.build(),
            Action::List => self.list(),
            Action::Diff { from, to } => {
                let diff = self.base.library()?.diff(from.as_deref(), to.as_deref())?;
                self.output.print(&diff, render::diff)
            }
            Action::Promote { version } => {
                let head = self.base.library()?.promote(version)?;
                self.output.print(&head, render::head)
            }
            Action::Rollback { version } => {
                let head = self.base.library()?.roll_back(version.as_deref())?;
                self.output.print(&head, render::head)
            }
            Action::Release => {
                let head = self.base.library()?.release()?;
                self.output.print(&head, render::head)
            }
            Action::Search(search) => self.search(search),
            Action::Erase { doc_id, tenant } => self.erase(&DocKey {
                tenant: tenant.clone(),
                id: doc_id.clone(),
            }),
            Action::Report { export } => self.report(export.as_deref()),
        }
    }

    /// A version that fails its checks is an error, but only once every build has been printed.
    fn build(&self) -> Result<()> {
        let mut builds = BTreeMap::new();
        for library in self.base.libraries()? {
            builds.insert(library.name().to_owned(), library.build()?);
        }
        self.output.print(&builds, render::builds)?;
        for build in builds.values() {
            build.accepted()?;
        }
        Ok(())
    }

    fn list(&self) -> Result<()> {
        let mut heads = BTreeMap::new();
        for library in self.base.libraries()? {
            heads.insert(library.name().to_owned(), library.head()?);
        }
        self.output.print(&heads, render::heads)
    }

    fn search(&self, search: &Search) -> Result<()> {
        let snapshot = self.base.snapshot(search.options.at.as_deref())?;
        let options = RetrievalOptions {
            k: search.k,
            ..search.options.retrieval()
        };
        let query = Query {
            tenant: search.tenant.as_deref(),
            ..Query::new(&search.query, &options)
        };
        let hits = if search.passages {
            snapshot.passages(&query)?
        } else {
            snapshot.search(&query)?
        };
        let report = json!({"version": snapshot.version(), "hits": hits});
        self.output.print(&report, |_| render::hits(&hits))
    }

    fn erase(&self, document: &DocKey) -> Result<()> {
        let library = self.base.library()?;
        library.erase(document)?;
        self.output.print(&library.head()?, render::head)
    }

    fn report(&self, export_to: Option<&Path>) -> Result<()> {
        let report = self.base.library()?.report()?;
        if let Some(folder) = export_to {
            report.export(folder)?;
        }
        self.output.print(&report, render::feedback)
    }
}
