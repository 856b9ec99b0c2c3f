//! The tool registry and executor: given a tool's name and arguments, run it reliably and return
//! something that a model can act on. No planning, no guessing and no business logic.
//!
//! A [`Registry`] holds checked descriptors. An [`Executor`] takes each [`Call`] through
//! permission, validation, cache, breaker, quota, execution, shaping and the audit log, and always
//! answers with an [`Outcome`].
//!
//! The main modules form layers, and none imports one that comes later in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `config`, `descriptor` | What users write, and the checks that need no I/O |
//! | `validate`, `shape` | Checking a call's arguments, and trimming its result |
//! | `tool`, `registry` | Checked descriptors |
//! | `adapter` | One attempt over HTTP, SQL, a process or MCP. It says how to add another |
//! | `select` | The tools that suit a request |
//! | `executor` | Everything around an attempt |
//! | [`operate`] | Import, tests, drift and tuning |

mod adapter;
mod call;
mod card;
mod config;
mod descriptor;
mod digest;
mod error;
mod executor;
mod failure;
mod json;
mod lint;
mod metrics;
pub mod operate;
mod outcome;
mod registry;
mod select;
mod shape;
mod status;
mod tool;
mod validate;
mod words;

pub use crate::call::{Call, Caller, Grant};
pub use crate::card::Card;
pub use crate::config::{AuditConfig, Credential, Quota, SelectionConfig, ToolsConfig};
pub use crate::descriptor::Descriptor;
pub use crate::error::Error;
pub use crate::executor::Executor;
pub use crate::outcome::{CacheUse, Cut, Meta, Outcome};
pub use crate::registry::Registry;
pub use crate::status::Status;
pub use crate::tool::Tool;
