//! The whole filter, driven through its callbacks by a mock of Envoy that has its own clock.
#![cfg(test)]

mod bundles;
mod callout;
mod fixtures;
mod handshake;
mod limits;
mod mock;
mod routing;
mod telemetry;
