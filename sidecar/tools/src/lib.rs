//! The tool registry and executor: given a tool's name and arguments, run it reliably and return
//! something that a model can act on. No planning, no guessing and no business logic.
//!
//! A [`Registry`] holds checked descriptors. An [`Executor`] takes each [`Call`] through
//! permission, validation, cache, breaker, quota, execution, shaping and the audit log, and always
//! answers with an [`Outcome`].

mod adapter;
mod call;
mod config;
mod descriptor;
mod digest;
mod executor;
mod failure;
mod lint;
mod metrics;
mod openapi;
pub mod operate;
mod outcome;
mod registry;
mod select;
mod shape;
mod template;
mod tool;
mod validate;

pub use crate::{
    call::{Call, Caller, Grant},
    config::{AuditConfig, Credential, Quota, SelectionConfig, ToolsConfig},
    descriptor::Descriptor,
    executor::Executor,
    outcome::{CacheUse, Cut, Meta, Outcome, Status},
    registry::Registry,
    select::Card,
    tool::Tool,
};

/// Why the executor could not be set up. A call never fails with this: it has an [`Outcome`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be read or written.
    #[error(transparent)]
    File(#[from] signalbox_files::FileError),
    /// A secret is not set.
    #[error(transparent)]
    Secret(#[from] signalbox_files::MissingSecret),
    /// The embedder failed.
    #[error(transparent)]
    Model(#[from] signalbox_inference::Error),
    /// The index of the tools failed.
    #[error(transparent)]
    Search(#[from] signalbox_search::Error),
    /// The HTTP client cannot be built, as when the system has no root certificates.
    #[error("cannot make an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
    /// Anything else, in words.
    #[error("{0}")]
    Other(String),
}
