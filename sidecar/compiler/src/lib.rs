//! Turns `signalbox.yaml` into a checked config and a policy bundle.
//!
//! [`Project::load`] reads and checks the file, which is quick and needs no network.
//! [`Project::compile`] fetches tokenizers, fits the classifier and packs the bundle.

pub mod config;
mod error;
mod lower;
mod package;
mod project;
mod sidecar_routes;
mod tokenizer;

pub use self::lower::{BUILTIN_ORIGIN, BUILTIN_PATH, JWT_PAYLOAD_KEY};
pub use self::package::Package;
pub use self::project::{Compiled, Parsed, Project};
pub use self::tokenizer::vocabulary;
