//! Options of the commands that work on a knowledge base.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use signalbox_compiler::Parsed;
use signalbox_files::{YamlFile, unknown_name};
use signalbox_knowledge::{
    KnowledgeBase, KnowledgeConfig, Library, RetrievalOptions, Snapshot, Values, Weight,
};

use crate::options::ConfigFile;

/// Which knowledge base a command is about.
#[derive(Args)]
pub struct BaseOptions {
    #[command(flatten)]
    config: ConfigFile,
    /// The knowledge base, if the config has several.
    #[arg(long, value_name = "NAME", global = true)]
    knowledge: Option<String>,
}

impl BaseOptions {
    /// The named knowledge base, or else all of them.
    pub fn libraries(&self) -> Result<Vec<Library>> {
        let parsed = Parsed::read(&self.config.path)?;
        let mut libraries = Vec::new();
        for name in self.names(&parsed.config.knowledge)? {
            libraries.push(open_library(&parsed, name)?);
        }
        Ok(libraries)
    }

    /// The named knowledge base, or else the only one.
    pub fn library(&self) -> Result<Library> {
        let parsed = Parsed::read(&self.config.path)?;
        let name = self.only_name(&parsed.config.knowledge)?;
        open_library(&parsed, name)
    }

    /// The given version or else, after building if need be, the one that serves.
    pub fn snapshot(&self, version: Option<&str>) -> Result<Arc<Snapshot>> {
        if version.is_some() {
            return Ok(Arc::new(self.library()?.snapshot(version)?));
        }
        let parsed = Parsed::read(&self.config.path)?;
        let bases = &parsed.config.knowledge;
        let name = self.only_name(bases)?;
        Ok(KnowledgeBase::open(name, &bases[name], &parsed.site())?.current())
    }

    fn names<'a>(&'a self, bases: &'a Bases) -> Result<Vec<&'a String>> {
        if let Some(name) = &self.knowledge {
            ensure!(
                bases.contains_key(name),
                unknown_name("knowledge base", name, bases.keys())
            );
            return Ok(vec![name]);
        }
        ensure!(!bases.is_empty(), "the config has no `knowledge`");
        Ok(bases.keys().collect())
    }

    fn only_name<'a>(&'a self, bases: &'a Bases) -> Result<&'a String> {
        let names = self.names(bases)?;
        let [name] = names[..] else {
            bail!("add --knowledge with one of {names:?}");
        };
        Ok(name)
    }
}

type Bases = BTreeMap<String, KnowledgeConfig>;

fn open_library(parsed: &Parsed, name: &str) -> Result<Library> {
    Library::open(name, &parsed.config.knowledge[name], &parsed.site()).map_err(|error| {
        parsed
            .file
            .error_at(&format!("knowledge/{name}"), error)
            .into()
    })
}

/// How to search, as a route's `retrieval:` says it.
#[derive(Args)]
pub struct SearchOptions {
    /// A kept version to search in place of the one that serves.
    #[arg(long, value_name = "VERSION")]
    pub at: Option<String>,
    /// `adaptive`, `rrf`, or BM25's share from 0 to 1.
    #[arg(long, value_parser = parse_weight)]
    weight: Option<Weight>,
    /// Reorder the first hits with the knowledge base's reranker.
    #[arg(long)]
    rerank: bool,
    /// Search again from the best hits.
    #[arg(long)]
    second_hop: bool,
    /// Metadata that a document must have. Repeat a key to allow several values.
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_condition)]
    filter: Vec<(String, String)>,
}

impl SearchOptions {
    pub fn retrieval(&self) -> RetrievalOptions {
        let mut options = RetrievalOptions {
            weight: self.weight,
            rerank: self.rerank,
            second_hop: self.second_hop,
            ..RetrievalOptions::default()
        };
        for (key, value) in &self.filter {
            let Values(allowed) = options
                .filter
                .entry(key.clone())
                .or_insert(Values(Vec::new()));
            allowed.push(value.clone());
        }
        options
    }
}

fn parse_weight(text: &str) -> Result<Weight> {
    YamlFile::new("", text)
        .parse()
        .map_err(|error| anyhow!(error.cause))
}

fn parse_condition(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
