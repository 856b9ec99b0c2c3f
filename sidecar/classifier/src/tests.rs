//! Tests that compile a config, and classify with the result as the filter and the sidecar would.

mod cascade;
mod config;
mod prediction;
mod robustness;
mod signals;
mod support;
mod training;
