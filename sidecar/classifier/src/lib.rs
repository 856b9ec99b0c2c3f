//! The `intents:` and `rewrite:` sections of the config.
//!
//! [`compile`] turns them into bundle parts for the filter, which includes training its model. It
//! also yields a [`Refiner`], which runs the tiers that follow the filter. [`eval`] measures both.

mod cache;
mod cascade;
mod compile;
mod config;
mod custom;
mod error;
pub mod eval;
mod examples;
mod findings;
mod parts;
#[cfg(test)]
mod tests;
mod train;

pub use self::cascade::{Ask, AskError, Prompt, Refiner};
pub use self::compile::{Compiled, compile};
pub use self::config::{IntentsConfig, RewriteConfig};
pub use self::error::{Error, Result};
