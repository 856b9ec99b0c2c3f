//! What operators do with tools: import them, test them, watch them for drift and tune them.

mod advise;
mod drift;
mod golden;
mod import;
mod recall;

pub use self::{
    advise::{Advice, advise},
    drift::Drift,
    golden::{CaseResult, Verdict},
    import::{Imported, McpServer, read_openapi},
    recall::{Recall, recall},
};
pub use crate::openapi::{ImportOptions, import_openapi};
