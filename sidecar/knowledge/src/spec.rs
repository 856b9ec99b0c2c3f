//! A knowledge base's name and config, once they are known to be valid.

use std::path::PathBuf;

use signalbox_ingest::{Listing, Source, list_files};

use crate::config::{KnowledgeConfig, Site};
use crate::error::{Error, Result};

const MIN_KEPT_VERSIONS: usize = 2;

pub(crate) struct Spec {
    pub name: String,
    pub config: KnowledgeConfig,
    pub site: Site,
    /// This machine's folder for the knowledge base. Without shared storage, it is also the store.
    pub local_dir: PathBuf,
}

impl Spec {
    pub fn new(name: &str, config: &KnowledgeConfig, site: &Site) -> Result<Self> {
        validate(name, config).map_err(Error::Invalid)?;
        Ok(Self {
            name: name.to_owned(),
            config: config.clone(),
            site: site.clone(),
            local_dir: site.state_dir.join("knowledge").join(name),
        })
    }

    pub fn has_shared_storage(&self) -> bool {
        self.config.storage.is_some()
    }

    /// Whether this replica only serves what others build.
    pub fn is_follower(&self) -> bool {
        self.config
            .storage
            .as_ref()
            .is_some_and(|storage| storage.follow)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.config.sources.iter().map(|source| &source.0)
    }

    pub fn list_sources(&self) -> Result<Listing> {
        Ok(list_files(
            self.sources(),
            &self.site.base_dir,
            &self.site.state_dir,
        )?)
    }
}

fn validate(name: &str, config: &KnowledgeConfig) -> Result<(), String> {
    if !is_valid_name(name) {
        return Err(format!(
            "a knowledge base's name may hold letters, digits, `-`, `_` and `.`, unlike `{name}`"
        ));
    }
    if config.keep < MIN_KEPT_VERSIONS {
        return Err(format!(
            "`keep` must be at least {MIN_KEPT_VERSIONS}, so that there is a version to fall \
             back on"
        ));
    }
    if !(0.0..=1.0).contains(&config.checks.min_document_ratio) {
        return Err("`min_document_ratio` must be between 0 and 1".to_owned());
    }
    Ok(())
}

/// The name becomes a folder's, so it must not hide that folder or lead out of its parent.
fn is_valid_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
}
