//! Knowledge bases: immutable versions of a set of documents, and search over the one that serves.
//!
//! Each job has its own type, and each uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `store` | Named objects in a folder or a bucket |
//! | `head` | The one mutable record: which versions are kept, and which serves |
//! | `version` | The files of one version |
//! | `snapshot` | Searches one version |
//! | `catalog` | Reads and changes the head, and opens the versions that it lists |
//! | `writer` | Stores written documents, and builds, erases and publishes versions |
//! | `reader` | Holds the snapshot that serves, and follows the head |
//! | `watch` | The threads that drive the reader and the writer |
//!
//! Two types put these together. A [`Library`] has what an operator does, and needs nothing to
//! serve. A [`KnowledgeBase`] adds the reader. Every call blocks.

mod base;
mod catalog;
mod checks;
mod config;
mod error;
mod eval;
mod feedback;
mod head;
mod library;
mod metrics;
mod models;
mod query;
mod reader;
mod snapshot;
mod spec;
mod store;
mod version;
mod watch;
mod writer;

pub use base::KnowledgeBase;
pub use catalog::Diff;
pub use config::{Checks, GoldenQuery, KnowledgeConfig, Site, Storage};
pub use error::{Error, Result};
pub use eval::{Evaluation, Fit, Judgments, Quality};
pub use feedback::{Cluster, DocumentRecord, Feedback, Rating, Report};
pub use head::{Head, Summary, VersionEntry};
pub use library::Library;
pub use query::{Hit, MAX_K, Query, RetrievalOptions};
pub use signalbox_ingest::{DocKey, Metadata, Source, Values};
pub use signalbox_search::Weight;
pub use snapshot::Snapshot;
pub use version::{Incoherent, Notes};
pub use writer::{Built, Upsert};
