//! Where tenants and users come from, and what tenants are granted.

use std::collections::BTreeSet;

use signalbox_protocol::policy::IdentitySource;
use signalbox_tools::Registry;

use super::names::header_name;
use crate::config::{Config, NameSource};
use crate::error::{ConfigError, resolve};

/// Where Envoy's JWT filter leaves the verified claims in its metadata. Istio uses the same key.
pub const JWT_PAYLOAD_KEY: &str = "payload";
const JWT_CLAIMS_PROPERTY: [&str; 4] = [
    "metadata",
    "filter_metadata",
    "envoy.filters.http.jwt_authn",
    JWT_PAYLOAD_KEY,
];
const PEER_URI_PROPERTY: [&str; 2] = ["connection", "uri_san_peer_certificate"];

pub(super) fn source(
    pointer: &str,
    written: Option<&NameSource>,
) -> Result<Option<IdentitySource>, ConfigError> {
    let Some(NameSource {
        claim,
        header,
        peer,
    }) = written
    else {
        return Ok(None);
    };
    let source = match (claim.0.as_slice(), header, peer) {
        ([_, ..], None, false) => {
            let mut path = Vec::from(JWT_CLAIMS_PROPERTY.map(String::from));
            path.extend_from_slice(&claim.0);
            IdentitySource::Property(path)
        }
        ([], None, true) => IdentitySource::Property(PEER_URI_PROPERTY.map(String::from).into()),
        ([], Some(name), false) => IdentitySource::Header(header_name(pointer, name)?),
        _ => {
            let cause = "set exactly one of `claim`, `header` and `peer`";
            return Err(ConfigError::new(pointer, cause));
        }
    };
    Ok(Some(source))
}

/// Checks that tenants can be told apart, and that all that they are granted exists.
pub(super) fn check_tenants(config: &Config, tools: &Registry) -> Result<(), ConfigError> {
    let Some(tenants) = &config.tenants else {
        return Ok(());
    };
    if config.identity.tenant.is_none() {
        let cause =
            "`tenants` needs `identity.tenant`, which says where a request's tenant comes from";
        return Err(ConfigError::new("tenants", cause));
    }
    for (name, tenant) in tenants {
        let pointer = format!("tenants/{name}/upstreams");
        for upstream in named_grants(&tenant.upstreams) {
            resolve(&pointer, "upstream", upstream, config.upstreams.keys())?;
        }
        let pointer = format!("tenants/{name}/knowledge");
        for base in named_grants(&tenant.knowledge) {
            resolve(&pointer, "knowledge base", base, config.knowledge.keys())?;
        }
        let pointer = format!("tenants/{name}/tools");
        for tool in named_grants(&tenant.tools) {
            resolve(&pointer, "tool", tool, tools.names())?;
        }
    }
    Ok(())
}

/// The grants other than `*`.
fn named_grants(grants: &BTreeSet<String>) -> impl Iterator<Item = &String> {
    grants.iter().filter(|grant| *grant != "*")
}
