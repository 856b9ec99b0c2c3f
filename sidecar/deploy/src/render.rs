//! Manifests for the proxies in which the filter runs.
//!
//! [`envoy`], [`istio`] and [`envoy_gateway`] each render for one kind of proxy, and [`mesh`] holds
//! what the last two share. The private modules hold what all three share.

mod endpoint;
pub mod envoy;
pub mod envoy_gateway;
mod filter;
pub mod helm;
pub mod istio;
mod limits;
pub mod mesh;
mod upstream_header;
