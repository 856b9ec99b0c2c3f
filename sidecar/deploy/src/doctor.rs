//! Probes a deployment from outside and names what is wrong.

mod expect_continue;
mod finding;
mod http;
mod proxy;
mod status;

pub use self::finding::{Finding, Verdict};
pub use self::proxy::Examination;
pub use self::status::sidecar;
