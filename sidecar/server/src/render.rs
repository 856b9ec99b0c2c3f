//! Manifests for the proxies in which the filter runs.

pub mod envoy;
mod upstreams;
