//! State that replicas can share, in process or in Redis.
//!
//! [`State`] holds three kinds of thing, each of which expires: values, sliding windows and small
//! maps.
//!
//! A key is written `family:rest`, where the family is a constant such as `tool-cache`. In process,
//! each family has its own memory budget, so that a busy cache cannot crowd out an idempotency key.
//!
//! While Redis is down, limits follow [`LimitsWhenDown`] and all else fails at once with
//! [`Error::Unavailable`], so that each user decides what is safe. [`State::or_local`] gives a
//! handle that carries on in process instead.

mod config;
mod error;
mod local_store;
mod redis_store;
mod state;
mod store;

pub use bytes::Bytes;

pub use crate::config::{LimitsWhenDown, StateConfig};
pub use crate::error::{Error, MAX_VALUE_BYTES};
pub use crate::state::State;
pub use crate::store::{Admission, Entry, Limit, MAX_FIELDS};
