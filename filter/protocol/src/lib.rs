//! All that the filter and the sidecar share on the wire.
//!
//! The filter starts from its [`plugin`] settings, polls for a [`bundle`] that holds the
//! [`policy`], makes at most one [`callout`] a request, and sends what happened back in a
//! [`report`].
#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::unreachable,
    clippy::indexing_slicing,
    clippy::string_slice,
    clippy::arithmetic_side_effects
)]
#![cfg_attr(test, allow(clippy::string_slice, clippy::arithmetic_side_effects))]

pub mod bundle;
pub mod callout;
pub mod headers;
pub mod history;
pub mod plugin;
pub mod policy;
pub mod refusal;
pub mod report;
pub mod tokens;
pub mod understand;

/// The version of every format in this crate. A filter and a sidecar work together when theirs are
/// equal.
pub const VERSION: u32 = 1;

/// The environment variable that holds the token with which the filter calls the sidecar.
pub const TOKEN_VARIABLE: &str = "SIGNALBOX_TOKEN";

/// The environment variable that holds the token of the sidecar's admin API.
pub const ADMIN_TOKEN_VARIABLE: &str = "SIGNALBOX_ADMIN_TOKEN";
