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

/// Keeps the keys of tickets apart from any other use of the same secrets.
const KEY_CONTEXT: &str = "signalbox tickets 1";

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
    /// Never empty. The first signs, and all are accepted.
    keys: Vec<[u8; blake3::KEY_LEN]>,
    lifetime_s: u64,
}

impl Tickets {
    /// The key derives from `token` when the config names none.
    pub fn new(config: &TicketsConfig, token: &str) -> Result<Self, MissingSecret> {
        let mut keys = Vec::new();
        for secret in &config.keys {
            keys.push(blake3::derive_key(KEY_CONTEXT, secret.reveal()?.as_bytes()));
        }
        if keys.is_empty() {
            keys.push(blake3::derive_key(KEY_CONTEXT, token.as_bytes()));
        }
        Ok(Self {
            keys,
            lifetime_s: config.lifetime_s.into(),
        })
    }

    /// The ticket as a header's value. `now` is in seconds since 1970.
    pub fn sign(&self, ticket: &Ticket, now: u64) -> String {
        let expires = now + self.lifetime_s;
        let json = serde_json::to_vec(&(expires, ticket)).unwrap_or_default();
        let claims = URL_SAFE_NO_PAD.encode(json);
        let signature = blake3::keyed_hash(&self.keys[0], claims.as_bytes());
        format!("{claims}.{signature}")
    }

    /// The ticket in a header's value, if it is ours and still holds. Its body is checked by
    /// [`Ticket::admit`].
    pub fn open(&self, header: &str, now: u64) -> Result<Ticket, Refusal> {
        let Some((expires, ticket)) = self.verify(header) else {
            let message = "the request has no ticket that this sidecar signed";
            return Err(Refusal::new(Cause::Forbidden, message));
        };
        if now > expires {
            return Err(Refusal::new(Cause::Forbidden, "the ticket has expired"));
        }
        Ok(ticket)
    }

    /// The expiry time and the ticket in `header`, if one of the keys signed it.
    fn verify(&self, header: &str) -> Option<(u64, Ticket)> {
        let (claims, signature) = header.split_once('.')?;
        let signature: blake3::Hash = signature.parse().ok()?;
        // Hashes are compared in constant time.
        let is_signed = self
            .keys
            .iter()
            .any(|key| blake3::keyed_hash(key, claims.as_bytes()) == signature);
        if !is_signed {
            return None;
        }
        let json = URL_SAFE_NO_PAD.decode(claims).ok()?;
        serde_json::from_slice(&json).ok()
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
