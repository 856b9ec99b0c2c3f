//! Knowledge bases: ingest, chunks, versions and checks.
//!
//! A [`Library`] turns sources and written documents into immutable versions, and records in its
//! head which of them serves. A [`KnowledgeBase`] follows that head, holding the serving version as
//! a [`Snapshot`] behind an atomic pointer. Every call blocks.

mod base;
mod checks;
mod chunk;
mod config;
mod document;
mod engine;
mod error;
mod eval;
mod feedback;
mod head;
mod ingest;
mod library;
mod metrics;
mod options;
mod snapshot;
mod store;
mod version;
mod watch;
mod writes;

pub use base::KnowledgeBase;
pub use config::{Checks, GoldenQuery, KnowledgeConfig, Site, Source, Storage};
pub use document::{DocKey, Metadata};
pub use error::{Error, Result};
pub use eval::{Evaluation, Fit, Judgments, Quality};
pub use feedback::{Cluster, DocumentRecord, Feedback, Report, Verdict};
pub use head::{Head, Summary, VersionEntry};
pub use library::{Built, Diff, Library};
pub use options::{Hit, MAX_K, Query, RetrievalOptions, Values};
pub use signalbox_search::Weight;
pub use snapshot::Snapshot;
pub use version::{Incoherent, Notes};
pub use writes::Upsert;
