//! Reads files into documents, and cuts documents into chunks.
//!
//! [`list_files`] finds the files of each [`Source`], [`read_file`] parses one into [`Document`]s,
//! and a [`Chunker`] cuts a document into the [`Chunk`]s that are embedded and indexed. A new file
//! format is a module under `format`.
//!
//! Documents and chunks are stored and hashed with postcard, so the order of their fields and
//! variants is part of the knowledge format.

mod block;
mod chunk;
mod digest;
mod document;
mod format;
mod listing;
mod metadata;
mod source;

pub use block::{Block, BlockKind};
pub use chunk::{Chunk, Chunker};
pub use digest::{Digest, digest, hex};
pub use document::{DocKey, Document};
pub use format::{read_file, read_row};
pub use listing::{ListError, Listing, SourceFile, list_files};
pub use metadata::{Metadata, Values};
pub use source::Source;
