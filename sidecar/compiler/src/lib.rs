//! Turns signalbox.yaml into a checked config and a policy bundle.

pub mod understand;
