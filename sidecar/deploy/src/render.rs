//! Manifests for the proxies in which the filter runs.

pub mod envoy;
pub mod envoy_gateway;
pub mod helm;
pub mod istio;
pub mod mesh;
mod upstreams;
