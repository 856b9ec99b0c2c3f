//! `signalbox kb …`. It works on the stored versions, which a running sidecar follows.

mod words;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};
use serde_json::json;
use signalbox_compiler::Parsed;
use signalbox_files::{YamlFile, unknown_name};
use signalbox_knowledge::{
    DocKey, KnowledgeBase, KnowledgeConfig, Library, Query, RetrievalOptions, Snapshot, Values,
    Weight,
};

use super::{ConfigFile, Output};

#[derive(Args)]
pub struct Kb {
    #[command(flatten)]
    which: Which,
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
    Search {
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
        how: How,
    },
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

/// Which knowledge base a command is about.
#[derive(Args)]
pub struct Which {
    #[command(flatten)]
    config: ConfigFile,
    /// The knowledge base, if the config has several.
    #[arg(long, value_name = "NAME", global = true)]
    knowledge: Option<String>,
}

impl Which {
    fn all<'p>(&self, parsed: &'p Parsed) -> Result<Vec<(&'p String, &'p KnowledgeConfig)>> {
        let bases = &parsed.config.knowledge;
        match &self.knowledge {
            Some(name) => {
                Ok(vec![bases.get_key_value(name).with_context(|| {
                    unknown_name("knowledge base", name, bases.keys())
                })?])
            }
            None if bases.is_empty() => bail!("the config has no `knowledge`"),
            None => Ok(bases.iter().collect()),
        }
    }

    fn one<'p>(&self, parsed: &'p Parsed) -> Result<(&'p String, &'p KnowledgeConfig)> {
        match self.all(parsed)?[..] {
            [only] => Ok(only),
            ref all => bail!(
                "add --knowledge with one of {:?}",
                all.iter().map(|(name, _)| name).collect::<Vec<_>>()
            ),
        }
    }

    fn libraries(&self) -> Result<Vec<Library>> {
        let parsed = Parsed::read(&self.config.path)?;
        self.all(&parsed)?
            .into_iter()
            .map(|base| library(&parsed, base))
            .collect()
    }

    fn library(&self) -> Result<Library> {
        let parsed = Parsed::read(&self.config.path)?;
        library(&parsed, self.one(&parsed)?)
    }

    /// The given version or else, after building if need be, the one that serves.
    pub fn snapshot(&self, version: Option<&str>) -> Result<Arc<Snapshot>> {
        if version.is_some() {
            return Ok(Arc::new(self.library()?.snapshot(version)?));
        }
        let parsed = Parsed::read(&self.config.path)?;
        let (name, config) = self.one(&parsed)?;
        Ok(KnowledgeBase::open(name, config, &parsed.site())?.current())
    }
}

fn library(parsed: &Parsed, (name, config): (&String, &KnowledgeConfig)) -> Result<Library> {
    Ok(Library::open(name, config, &parsed.site())
        .map_err(|error| parsed.file.error_at(&format!("knowledge/{name}"), error))?)
}

/// How to search, as a route's `retrieval:` says it.
#[derive(Args)]
pub struct How {
    /// A kept version to search in place of the one that serves.
    #[arg(long, value_name = "VERSION")]
    pub at: Option<String>,
    /// `adaptive`, `rrf`, or BM25's share from 0 to 1.
    #[arg(long, value_parser = weight)]
    weight: Option<Weight>,
    /// Reorder the first hits with the knowledge base's reranker.
    #[arg(long)]
    rerank: bool,
    /// Search again from the best hits.
    #[arg(long)]
    second_hop: bool,
    /// Metadata that a document must have. Repeat a key to allow several values.
    #[arg(long, value_name = "KEY=VALUE", value_parser = condition)]
    filter: Vec<(String, String)>,
}

fn weight(text: &str) -> Result<Weight> {
    YamlFile::new("", text)
        .parse()
        .map_err(|error| anyhow!(error.cause))
}

fn condition(text: &str) -> Result<(String, String)> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .context("expected KEY=VALUE")
}

impl How {
    pub fn options(&self) -> RetrievalOptions {
        let Self {
            weight,
            rerank,
            second_hop,
            ..
        } = *self;
        let mut options = RetrievalOptions {
            weight,
            rerank,
            second_hop,
            ..RetrievalOptions::default()
        };
        for (key, value) in &self.filter {
            options
                .filter
                .entry(key.clone())
                .or_insert(Values(Vec::new()))
                .0
                .push(value.clone());
        }
        options
    }
}

impl Kb {
    /// Blocks.
    pub fn run(self) -> Result<()> {
        let Self {
            which,
            output,
            action,
        } = self;
        match action {
            Action::Build => {
                let build = |library: &Library| Ok((library.name().to_owned(), library.build()?));
                let built = which
                    .libraries()?
                    .iter()
                    .map(build)
                    .collect::<Result<_>>()?;
                output.print(&built, words::builds)?;
                built.values().try_for_each(|built| Ok(built.accepted()?))
            }
            Action::List => {
                let head = |library: &Library| Ok((library.name().to_owned(), library.head()?));
                output.print(
                    &which.libraries()?.iter().map(head).collect::<Result<_>>()?,
                    words::heads,
                )
            }
            Action::Diff { from, to } => output.print(
                &which.library()?.diff(from.as_deref(), to.as_deref())?,
                words::diff,
            ),
            Action::Promote { version } => {
                output.print(&which.library()?.promote(&version)?, words::head)
            }
            Action::Rollback { version } => output.print(
                &which.library()?.roll_back(version.as_deref())?,
                words::head,
            ),
            Action::Release => output.print(&which.library()?.release()?, words::head),
            Action::Search {
                query,
                k,
                tenant,
                passages,
                how,
            } => {
                let (snapshot, options) = (
                    which.snapshot(how.at.as_deref())?,
                    RetrievalOptions { k, ..how.options() },
                );
                let query = Query {
                    tenant: tenant.as_deref(),
                    ..Query::new(&query, &options)
                };
                let hits = if passages {
                    snapshot.passages(&query)
                } else {
                    snapshot.search(&query)
                }?;
                output.print(
                    &json!({"version": snapshot.version(), "hits": hits}),
                    |_| words::hits(&hits),
                )
            }
            Action::Erase { doc_id, tenant } => {
                let library = which.library()?;
                library.erase(&DocKey { tenant, id: doc_id })?;
                output.print(&library.head()?, words::head)
            }
            Action::Report { export } => {
                let report = which.library()?.report()?;
                export.map(|folder| report.export(&folder)).transpose()?;
                output.print(&report, words::report)
            }
        }
    }
}
