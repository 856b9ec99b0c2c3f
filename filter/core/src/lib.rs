//! Every data-path decision, as plain Rust that knows no host, clock or socket.
//!
//! Start at [`exchange`], which takes one request through the rest: [`head`], [`encoding`],
//! [`guard`], [`route`] and [`prepare`].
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
mod fit;
pub mod guard;
pub mod head;
pub mod mask;
pub mod outbox;
pub mod pass;
pub mod passages;
pub mod prepare;
pub mod route;
pub mod tokens;
