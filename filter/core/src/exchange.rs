//! The decision about one chat request: route it, answer it, or first ask the sidecar.
//!
//! `explain` and the console drive this same code, so they cannot disagree with the filter.
//!
//! `begin` reads the request and `callout` asks the sidecar, if need be. `conclude` then acts on
//! the route, by way of `forward`, or of `delegate` for an agent or the tool loop.

mod begin;
mod callout;
mod client_headers;
mod conclude;
mod delegate;
mod edits;
mod forward;
mod proxy;

use std::sync::Arc;

use signalbox_protocol::callout::{Caller, Callout, Candidates, Decision};
use signalbox_protocol::policy::{Api, RateLimits};
use signalbox_protocol::refusal::Refusal;
use signalbox_protocol::report::{Lease, Record};
use signalbox_protocol::understand::Understanding;
use signalbox_wire::reply::Reply;

pub use self::edits::{Forward, HeaderEdit};
pub use self::proxy::Proxy;
use crate::bundle::Bundle;
use crate::encoding::too_large;
use crate::head::Head;
use crate::route::Grants;

/// A longer request id or trace context is left out of the record.
const MAX_TRACING_HEADER_BYTES: usize = 128;

/// What the host must do next.
#[derive(Debug)]
pub enum Step {
    /// Send the request on.
    Forward(Forward),
    /// Answer the client.
    Reply(Reply),
    /// Ask the sidecar, wait this many milliseconds at most, and hand the outcome to
    /// [`Exchange::resume`].
    Call(Box<Callout>, u64),
}

/// One chat request.
pub struct Exchange {
    bundle: Arc<Bundle>,
    headers: Head,
    caller: Caller,
    /// In seconds since 1970.
    arrived_at: u64,
    /// The body, decompressed, while the sidecar is asked.
    waiting_body: Vec<u8>,
    candidates: Candidates,
    understanding: Option<Understanding>,
    /// What the model was sent, for when its reply reports no usage.
    input_estimate: u64,
    /// The lease that the request holds or waits for at an agent.
    lease: Option<Lease>,
    is_explained: bool,
    /// What has happened so far.
    pub record: Record,
}

impl Exchange {
    /// A request of `api` that arrived at `now`, in seconds since 1970.
    pub fn new(bundle: Arc<Bundle>, api: Api, headers: Head, caller: Caller, now: u64) -> Self {
        // Without `tenants:` the name is unchecked, and would make the labels of metrics unbounded.
        let tenants = bundle.policy.tenants.as_ref();
        let known_tenant = caller
            .tenant
            .as_ref()
            .filter(|name| tenants.is_some_and(|tenants| tenants.contains_key(*name)));
        let record = Record {
            api,
            request_id: headers.short_text("x-request-id", MAX_TRACING_HEADER_BYTES),
            traceparent: headers.short_text("traceparent", MAX_TRACING_HEADER_BYTES),
            tenant: known_tenant.cloned(),
            ..Record::default()
        };
        Self {
            bundle,
            headers,
            caller,
            arrived_at: now,
            waiting_body: Vec::new(),
            candidates: Candidates::default(),
            understanding: None,
            input_estimate: 0,
            lease: None,
            is_explained: false,
            record,
        }
    }

    /// Has the query completed even if the route searches for nothing, so that it can be shown.
    #[must_use]
    pub fn explained(self) -> Self {
        Self {
            is_explained: true,
            ..self
        }
    }

    /// Decides as much as the filter can alone.
    pub fn begin(&mut self, proxy: &Proxy, body: Vec<u8>) -> Step {
        self.try_begin(proxy, body)
            .unwrap_or_else(|refusal| Step::Reply(self.refuse(&refusal)))
    }

    /// Finishes with the sidecar's decision, or without it when the sidecar gave none. Never
    /// answers [`Step::Call`].
    pub fn resume(&mut self, proxy: &Proxy, decision: Option<Decision>) -> Step {
        self.try_resume(proxy, decision)
            .unwrap_or_else(|refusal| Step::Reply(self.refuse(&refusal)))
    }

    /// What the filter, or a later tier, made of the text.
    pub fn understanding(&self) -> Option<&Understanding> {
        self.understanding.as_ref()
    }

    /// Refuses what can be refused before the body has come, or when `body_bytes` of it have.
    pub(crate) fn admit(&self, body_bytes: usize) -> Result<(), Refusal> {
        self.grants()?;
        let declared_bytes: u64 = self
            .headers
            .text("content-length")
            .and_then(|length| length.parse().ok())
            .unwrap_or(0);
        let limit = self.bundle.policy.limits.max_body_bytes;
        if body_bytes > limit || declared_bytes > limit as u64 {
            return Err(too_large(limit));
        }
        Ok(())
    }

    /// Records `refusal` and gives it the shape of the caller's API.
    pub(crate) fn refuse(&mut self, refusal: &Refusal) -> Reply {
        self.record.refused = Some(refusal.cause);
        self.record.upstream = None;
        Reply::refusal(self.record.api, refusal)
    }

    /// The tokens that the model was sent: counted when the tenant has a limit on them, and else
    /// scaled from the size.
    pub(crate) fn input_estimate(&self) -> u64 {
        self.input_estimate
    }

    /// Whether the tenant's use of tokens is limited, and so must be charged.
    pub(crate) fn is_metered(&self) -> bool {
        matches!(self.rate_limits(), Ok(Some(limits)) if limits.tokens_per_minute.is_some())
    }

    /// The size of the body that is kept while the sidecar is asked.
    pub(crate) fn waiting_bytes(&self) -> usize {
        self.waiting_body.capacity()
    }

    fn grants(&self) -> Result<Grants<'_>, Refusal> {
        Grants::of(&self.bundle.policy, self.caller.tenant.as_deref())
    }

    fn rate_limits(&self) -> Result<Option<&RateLimits>, Refusal> {
        let Grants(tenant) = self.grants()?;
        Ok(tenant.and_then(|tenant| tenant.limits.as_ref()))
    }
}
