//! Every data-path decision, as plain Rust that knows no host, clock or socket.
//!
//! [`exchange`] decides one request, by way of [`head`], [`encoding`], [`guard`], [`route`] and
//! [`prepare`]. The filter and the sidecar both run it.
//!
//! [`plugin`] is the filter around it: it buffers requests, calls the sidecar, watches responses
//! and polls for a [`bundle`]. It reaches Envoy only through the trait in [`host`].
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
pub mod encoding;
pub mod exchange;
pub mod guard;
pub mod head;
pub mod host;
pub mod mask;
pub mod pass;
pub mod passages;
pub mod plugin;
pub mod prepare;
pub mod route;
pub mod tokens;
mod trim;
mod wildcard;
