//! Turns `signalbox.yaml` into a checked config and a policy bundle.
//!
//! [`Project::load`] reads and checks the file, which is quick and needs no network.
//! [`Project::compile`] fetches tokenizers, fits the classifier and packs the bundle.

mod agents;
pub mod config;
mod lower;
mod package;
mod project;
mod tokenizer;

pub use lower::{BUILTIN_ORIGIN, BUILTIN_PATH, JWT_PAYLOAD_KEY};
pub use package::Package;
pub use project::{Compiled, Parsed, Project};
pub use tokenizer::vocabulary;
