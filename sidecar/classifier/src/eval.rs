//! Measures intents and rewrites on labelled files, with the code that serves requests.

mod evaluator;
mod intents;
mod rewrite;
mod rows;
mod stats;

pub use self::evaluator::Evaluator;
pub use self::intents::IntentReport;
pub use self::rewrite::RewriteReport;
