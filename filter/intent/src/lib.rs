//! Rewrites the newest user message and classifies its intent.
//!
//! [`understand`] is the entry point. It passes a message through the [`Rewriter`], then tries the
//! [`Rules`] and the [`Model`]. The public modules are shared with training, so that a model is
//! trained on the same features that it is later given.
//!
//! The cost is bounded whatever the conversation holds: only the two ends of a message are read,
//! and only a few turns.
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

mod classify;
pub mod distribution;
mod excerpt;
mod follow_up;
mod history;
mod lexicon;
pub mod math;
pub mod model;
pub mod phrases;
pub mod ranking;
mod rewriter;
mod rules;
pub mod signals;
pub mod table;
#[cfg(test)]
mod tests;
pub mod text;

pub use signalbox_protocol::understand::parts::LoadError;

pub use self::classify::{complete, understand};
pub use self::excerpt::head_and_tail;
pub use self::model::Model;
pub use self::rewriter::{Glossary, Rewriter};
pub use self::rules::{RuleMatch, Rules};
