//! Tells follow-ups from messages that stand on their own, and makes them self-contained without an
//! LLM.

mod keywords;
mod message;
mod resolve;
mod subject;
mod words;

pub use self::keywords::related_keywords;
pub use self::message::kind;
pub use self::resolve::resolve;
