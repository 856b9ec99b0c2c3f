//! What Istio's and Envoy Gateway's manifests have in common.

mod destination;
mod hosts;
mod manifest;
mod sources;

pub(super) use self::destination::Destination;
pub(super) use self::hosts::{has_exact_hosts, hosts};
pub use self::manifest::{Manifest, to_yaml};
pub(super) use self::manifest::{NAME, drop_nulls, resource_name};
pub(super) use self::sources::ModuleSource;
pub use self::sources::Sources;
