//! The `intents:` and `rewrite:` sections as they are written.
//!
//! The doc comments of these types are the descriptions in the JSON Schema.

mod forms;
mod intents;
mod llm;
mod rewrite;

pub use self::forms::{FilesOr, OrderedMap};
pub use self::intents::{IntentsConfig, NO_ENCODER, Thresholds};
pub use self::llm::LlmRewriteConfig;
pub use self::rewrite::RewriteConfig;
