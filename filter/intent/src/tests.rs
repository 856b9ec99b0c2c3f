//! Tests of everything that needs no trained model. `signalbox-classifier` tests the rest.

mod context;
mod follow_ups;
mod rewriting;
mod rules;
mod support;
mod text;
