//! What admits one request to the tool loop: all that the callout decided, under a key that
//! replicas share.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_files::{MissingSecret, Secret};
use signalbox_protocol::callout::Caller;
use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::understand::Priority;

/// The keys that sign tickets.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TicketsConfig {
    /// The first signs, and all are accepted, so that keys can rotate. The default derives from the
    /// sidecar's token.
    pub keys: Vec<Secret>,
    /// How long a request may take from the filter's decision to its last byte at the sidecar.
    pub lifetime_s: u32,
}

impl Default for TicketsConfig {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            lifetime_s: 60,
        }
    }
}

/// One request's way into the loop.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// The bundle under which the request was decided, and which the positions below index.
    pub bundle: String,
    /// The route's position.
    pub route: usize,
    /// The upstream, unless the route names a capability.
    pub upstream: Option<usize>,
    /// The upstream that the client addressed, which may be given its credential.
    pub home: Option<usize>,
    /// Replaces the requested model at that upstream.
    pub model: Option<String>,
    /// The caller's API.
    pub api: Api,
    /// Who is asking.
    pub caller: Caller,
    /// The knowledge version to search.
    pub kb_version: Option<String>,
    /// The BLAKE3 digest of the body, in hex.
    pub digest: String,
    /// The newest user message, as rewritten.
    pub query: String,
    /// Its intent.
    pub intent: String,
    /// How unsure that intent is.
    pub entropy: f32,
    /// How urgent it is.
    pub priority: Priority,
    /// What a rule captured.
    pub captures: BTreeMap<String, String>,
}

/// Signs and checks tickets.
pub struct Tickets {
    keys: Vec<[u8; 32]>,
    lifetime_s: u64,
}

impl Tickets {
    /// `token` stands in when the config names no key.
    pub fn new(config: &TicketsConfig, token: &str) -> Result<Self, MissingSecret> {
        let mut secrets = config
            .keys
            .iter()
            .map(Secret::reveal)
            .collect::<Result<Vec<_>, _>>()?;
        secrets.extend(secrets.is_empty().then(|| token.to_owned()));
        let keys = secrets
            .iter()
            .map(|secret| blake3::derive_key("signalbox tickets 1", secret.as_bytes()))
            .collect();
        Ok(Self {
            keys,
            lifetime_s: config.lifetime_s.into(),
        })
    }

    /// The ticket as a header's value. `now` is in seconds since 1970.
    pub fn sign(&self, ticket: &Ticket, now: u64) -> String {
        let claims = URL_SAFE_NO_PAD
            .encode(serde_json::to_vec(&(now + self.lifetime_s, ticket)).unwrap_or_default());
        format!(
            "{claims}.{}",
            blake3::keyed_hash(&self.keys[0], claims.as_bytes())
        )
    }

    /// The ticket in a header's value, if it is ours and still holds. Its body is checked by
    /// [`Ticket::admit`].
    pub fn open(&self, shown: &str, now: u64) -> Result<Ticket, Refusal> {
        let verify = || {
            let (claims, seal) = shown.split_once('.')?;
            let seal: blake3::Hash = seal.parse().ok()?;
            // Hashes are compared in constant time.
            self.keys
                .iter()
                .find(|key| blake3::keyed_hash(key, claims.as_bytes()) == seal)?;
            serde_json::from_slice::<(u64, Ticket)>(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()
        };
        match verify() {
            Some((expires, ticket)) if now <= expires => Ok(ticket),
            Some(_) => Err(Refusal::new(Cause::Forbidden, "the ticket has expired")),
            None => Err(Refusal::new(
                Cause::Forbidden,
                "the request has no ticket that this sidecar signed",
            )),
        }
    }
}

impl Ticket {
    /// Refuses any request but the one that the ticket was signed for.
    pub fn admit(&self, api: Api, body: &[u8]) -> Result<(), Refusal> {
        if api == self.api && blake3::hash(body).to_hex().as_str() == self.digest {
            return Ok(());
        }
        Err(Refusal::new(
            Cause::Forbidden,
            "the ticket is for another request",
        ))
    }
}
