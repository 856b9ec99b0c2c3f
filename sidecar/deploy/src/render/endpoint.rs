//! The hosts that a proxy connects to.

use std::net::IpAddr;

use anyhow::{Context, Result};
use signalbox_compiler::BUILTIN_ORIGIN;
use signalbox_protocol::policy::Upstream;
use url::Url;

/// Where the official Envoy images keep the system's certificates.
pub const IMAGE_CA_FILE: &str = "/etc/ssl/certs/ca-certificates.crt";
pub(super) const CONNECT_TIMEOUT: &str = "5s";

/// A host that Envoy connects to.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub host: String,
    pub port: u16,
    pub authority: String,
    pub tls: bool,
}

impl Endpoint {
    pub fn parse(origin: &str) -> Result<Self> {
        let url = Url::parse(origin).with_context(|| format!("`{origin}` is not an address"))?;
        let host = url.host_str().unwrap_or_default();
        Ok(Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port: url.port_or_known_default().unwrap_or_default(),
            authority: url.authority().to_owned(),
            tls: url.scheme() == "https",
        })
    }

    /// `None` for an upstream that needs no cluster of its own.
    pub fn of(upstream: &Upstream) -> Option<Self> {
        let origin = &upstream.address.as_ref()?.origin;
        if origin == BUILTIN_ORIGIN {
            return None;
        }
        Self::parse(origin).ok()
    }

    pub fn is_ip(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok()
    }

    /// In plain text, under uvicorn's 5 s, so that Envoy does not reuse a connection that the model
    /// server is closing.
    pub fn idle_timeout(&self) -> &'static str {
        if self.tls { "55s" } else { "4s" }
    }
}
