//! What operators do with tools: import them, test them, watch them for drift and tune them.

mod advise;
mod drift;
mod golden;
mod import;
mod mcp;
mod openapi;
mod recall;

pub use self::advise::{Advice, advise};
pub use self::drift::Drift;
pub use self::golden::{CaseResult, Verdict};
pub use self::import::{ImportOptions, Imported};
pub use self::mcp::McpServer;
pub use self::openapi::{import_openapi, read_openapi};
pub use self::recall::{Recall, recall};
