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

    fn secret(&self, variable: &str) -> Option<&str> {
        // A Secret made from a file usually ends in a newline.
        let value = self.environment.get(variable)?.trim();
        (!value.is_empty() && !value.contains(char::is_control)).then_some(value)
    }

    /// The position of the upstream that a request would reach without Signalbox.
    pub(super) fn home(&self, policy: &Policy, head: &Head) -> Option<usize> {
        let authority = head.text(":authority").unwrap_or_default();
        let is_addressed = |upstream: &Upstream| {
            let own = upstream
                .address
                .as_ref()
                .and_then(|address| address.origin.split_once("://"));
            own.is_some_and(|(_, own)| own.eq_ignore_ascii_case(&authority))
        };
        let mut upstreams = policy.upstreams.iter();
        match &self.settings.default_upstream {
            Some(name) => upstreams.position(|upstream| upstream.name == *name),
            None => upstreams
                .clone()
                .position(is_addressed)
                .or_else(|| upstreams.position(|upstream| upstream.address.is_none())),
        }
    }

    /// The key for `upstream`, if it has one. It is given out only when this Envoy is known to
    /// route there.
    pub(super) fn key(&self, upstream: &Upstream) -> Result<Option<&str>, Refusal> {
        let Some(variable) = &upstream.key_variable else {
            return Ok(None);
        };
        let name = &upstream.name;
        let routed = self.settings.routed.get(name);
        if routed.is_none() || routed != upstream.address.as_ref().map(|address| &address.origin) {
            let message = format!(
                "Envoy has no route to the upstream `{name}` yet; apply the output of `signalbox render`"
            );
            return Err(Refusal::new(Cause::Unavailable, message));
        }
        let missing = || {
            format!(
                "the key of the upstream `{name}` is missing: {variable} is not set in Envoy's environment"
            )
        };
        self.secret(variable)
            .map(Some)
            .ok_or_else(|| Refusal::new(Cause::Unavailable, missing()))
    }
}
