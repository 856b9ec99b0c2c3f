//! What is true of the Envoy in which the filter runs.

use std::collections::BTreeMap;

use signalbox_protocol::TOKEN_VARIABLE;
use signalbox_protocol::plugin::PluginConfig;
use signalbox_protocol::policy::{Policy, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};

use crate::head::Head;

/// One Envoy's settings and secrets.
#[derive(Default)]
pub struct Proxy {
    /// The plugin's configuration.
    pub settings: PluginConfig,
    /// The VM's environment variables.
    pub environment: BTreeMap<String, String>,
}

impl Proxy {
    /// The token with which the filter calls the sidecar.
    pub fn token(&self) -> &str {
        self.secret(TOKEN_VARIABLE).unwrap_or_default()
    }

    /// The position of the upstream that a request would reach without Signalbox.
    pub(super) fn original_upstream(&self, policy: &Policy, headers: &Head) -> Option<usize> {
        let upstreams = &policy.upstreams;
        if let Some(name) = &self.settings.default_upstream {
            return upstreams.iter().position(|upstream| upstream.name == *name);
        }
        let authority = headers.text(":authority").unwrap_or_default();
        upstreams
            .iter()
            .position(|upstream| has_authority(upstream, &authority))
            .or_else(|| upstreams.iter().position(|other| other.address.is_none()))
    }

    /// The key for `upstream`, if it has one. It is given out only when this Envoy is known to
    /// route there.
    pub(super) fn key(&self, upstream: &Upstream) -> Result<Option<&str>, Refusal> {
        let Some(variable) = &upstream.key_variable else {
            return Ok(None);
        };
        let name = &upstream.name;
        if !self.routes_to(upstream) {
            let message = format!(
                "Envoy has no route to the upstream `{name}` yet; \
                 apply the output of `signalbox render`"
            );
            return Err(Refusal::new(Cause::Unavailable, message));
        }
        let Some(key) = self.secret(variable) else {
            let message = format!(
                "the key of the upstream `{name}` is missing: \
                 {variable} is not set in Envoy's environment"
            );
            return Err(Refusal::new(Cause::Unavailable, message));
        };
        Ok(Some(key))
    }

    /// Whether this Envoy sends the upstream's name to the origin that the bundle gives it.
    fn routes_to(&self, upstream: &Upstream) -> bool {
        let routed = self.settings.routed.get(&upstream.name);
        let address = upstream.address.as_ref();
        address.is_some_and(|address| routed == Some(&address.origin))
    }

    fn secret(&self, variable: &str) -> Option<&str> {
        // A Secret made from a file usually ends in a newline.
        let value = self.environment.get(variable)?.trim();
        (!value.is_empty() && !value.contains(char::is_control)).then_some(value)
    }
}

fn has_authority(upstream: &Upstream, authority: &str) -> bool {
    let address = upstream.address.as_ref();
    address
        .and_then(|address| address.origin.split_once("://"))
        .is_some_and(|(_, own)| own.eq_ignore_ascii_case(authority))
}
