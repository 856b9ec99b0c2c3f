//! Agent routing, the tool loop, plans, memory and answer checks.

mod replies;

pub use replies::{Replies, ReplyError};
