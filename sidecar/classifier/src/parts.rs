//! Builds the bundle parts that need no training.

mod pattern;
pub mod rewriter;
pub mod rules;
