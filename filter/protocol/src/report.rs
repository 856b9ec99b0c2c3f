//! What the filter tells the sidecar after requests have ended, in batches.
//!
//! The sidecar turns records into metrics, so that they have real labels under any Envoy's stats
//! settings and cost the data path no host call.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::callout::Skipped;
use crate::policy::Api;
use crate::refusal::Cause;
use crate::understand::Tier;

/// Where a [`Report`] is posted, in postcard's encoding.
pub const PATH: &str = "/v1/filter/report";

/// One batch from one worker.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// What is owed.
    pub settlement: Settlement,
    /// One for each chat request.
    pub records: Vec<Record>,
    /// Records that were dropped because the sidecar could not take them in time.
    pub lost: u64,
    /// The slots that requests still hold. One that is not named every few seconds expires.
    pub held: Vec<Lease>,
}

/// What finished requests owe. Unlike records, this is never dropped: it is summed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    /// Tokens used, by tenant.
    pub tokens: BTreeMap<String, u64>,
    /// The slots that are free again.
    pub releases: Vec<Release>,
}

/// One request's slot at an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// As the callout named it.
    pub id: u64,
    /// Absent while the request waits for one.
    pub agent: Option<String>,
}

/// A slot that is given back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// The slot.
    pub lease: Lease,
    /// How the agent did.
    pub service: Service,
}

/// How an agent served one request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    /// Nothing was learnt: the client left, or its request was at fault.
    #[default]
    Unknown,
    /// The answer began after this many microseconds.
    Answered(u64),
    /// The agent answered 429 or 5xx.
    Failed,
    /// The agent could not be reached, or broke off.
    Unreachable,
}

/// While the sidecar is down, releases beyond this are dropped. Their leases expire.
const MAX_RELEASES: usize = 16_384;

impl Settlement {
    /// Adds to what `tenant` owes.
    pub fn charge(&mut self, tenant: String, tokens: u64) {
        let owed = self.tokens.entry(tenant).or_default();
        *owed = owed.saturating_add(tokens);
    }

    /// Gives a slot back.
    pub fn release(&mut self, release: Release) {
        if self.releases.len() < MAX_RELEASES {
            self.releases.push(release);
        }
    }

    /// Takes over all that `other` holds.
    pub fn absorb(&mut self, other: Self) {
        for (tenant, tokens) in other.tokens {
            self.charge(tenant, tokens);
        }
        for release in other.releases {
            self.release(release);
        }
    }
}

/// What happened to one chat request. It holds none of the prompt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Envoy's `x-request-id`.
    pub request_id: Option<String>,
    /// The request's W3C trace context.
    pub traceparent: Option<String>,
    /// The caller's API.
    pub api: Api,
    /// Whether the decision was only reported.
    pub shadow: bool,
    /// The verified tenant.
    pub tenant: Option<String>,
    /// The intent, the tier that settled it and its confidence.
    pub intent: Option<(String, Tier, f32)>,
    /// The route that matched.
    pub route: Option<String>,
    /// Where the request was sent.
    pub upstream: Option<String>,
    /// The knowledge version that was searched.
    pub kb_version: Option<String>,
    /// The chunks that were injected, in citation order.
    pub sources: Vec<String>,
    /// What was skipped.
    pub degraded: Vec<Skipped>,
    /// Present when anything was cut.
    pub trimmed: Option<Trimmed>,
    /// Why Signalbox answered with an error, if it did.
    pub refused: Option<Cause>,
    /// The status that the client got, or 0 if it left first.
    pub status: u16,
    /// What the model read and wrote.
    pub usage: Option<Usage>,
    /// How long each stage took.
    pub micros: Timings,
}

/// What trimming cut.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trimmed {
    /// Messages dropped.
    pub messages: usize,
    /// Messages whose tool results were shortened.
    pub tool_results: usize,
    /// Passages left out.
    pub passages: usize,
    /// Tokens saved. What is dropped is not all counted, so this is scaled from its size in bytes.
    pub tokens: usize,
}

/// Tokens that one request used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Read by the model.
    pub input: u64,
    /// Written by the model.
    pub output: u64,
    /// Whether the reply did not say, so that Signalbox had to estimate.
    pub estimated: bool,
}

/// Durations in microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timings {
    /// The filter's own work before forwarding.
    pub filter: u64,
    /// Waiting for the sidecar.
    pub callout: Option<u64>,
    /// From the end of the request to the first streamed text.
    pub first_token: Option<u64>,
    /// From the end of the request to the end of the reply.
    pub total: u64,
}
