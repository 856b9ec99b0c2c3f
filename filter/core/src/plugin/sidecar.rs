//! One VM's traffic with the sidecar: polling for bundles, sending telemetry and making callouts.

mod endpoint;
mod outbox;
mod poller;

use std::sync::Arc;
use std::time::Duration;

use signalbox_protocol::callout::{self, Callout};
use signalbox_protocol::report::{self, Record, Report, Settlement};

use self::endpoint::{Endpoint, PendingCall};
use self::outbox::Outbox;
use self::poller::{PollError, Poller, Progress};
use super::host_ext::CallResponse;
use crate::bundle::Bundle;
use crate::host::{CallToken, Host};

/// The sidecar's status for a callout under a bundle that it does not have.
const UNKNOWN_BUNDLE: u16 = 409;
/// The sidecar's status for a batch of telemetry that it has taken.
const BATCH_ACCEPTED: u16 = 204;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum SidecarError {
    #[error(transparent)]
    Poll(#[from] PollError),
    #[error("the sidecar answered a report with status {0}")]
    Telemetry(u16),
}

/// A batch that is on its way, kept in case it does not arrive.
struct SentBatch {
    call: PendingCall,
    batch: Report,
}

pub struct SidecarClient {
    pub outbox: Outbox,
    endpoint: Endpoint,
    poller: Poller,
    sent: Option<SentBatch>,
    /// What went wrong last, until a poll succeeds. No telemetry is sent meanwhile.
    last_error: Option<SidecarError>,
}

impl SidecarClient {
    pub fn new(host: &impl Host, cluster: &str, token: &str) -> Self {
        Self {
            outbox: Outbox::default(),
            endpoint: Endpoint::new(cluster, token),
            poller: Poller::new(host),
            sent: None,
            last_error: None,
        }
    }

    /// The last good bundle.
    pub fn bundle(&self) -> Option<&Arc<Bundle>> {
        self.poller.bundle()
    }

    /// Sends the callout for the request that `record` describes, with all that this worker owes.
    /// That stays in `callout`, to be given to [`Self::on_callout_failed`] if need be.
    pub fn send_callout(
        &mut self,
        host: &impl Host,
        callout: &mut Callout,
        record: &Record,
        timeout: Duration,
    ) -> Option<CallToken> {
        callout.settlement = self.outbox.take_charges();
        let body = serde_json::to_vec(callout).unwrap_or_default();
        // Envoy adds no tracing headers to a plugin's calls.
        let mut tracing = Vec::new();
        if let Some(traceparent) = &record.traceparent {
            tracing.push(("traceparent", traceparent.as_str()));
        }
        if let Some(request_id) = &record.request_id {
            tracing.push(("x-request-id", request_id.as_str()));
        }
        self.endpoint
            .call(host, callout::PATH, &tracing, Some(&body), timeout)
    }

    /// Takes back the charges of a callout that brought no decision.
    pub fn on_callout_failed(&mut self, status: u16, charges: Settlement) {
        self.outbox.restore_charges(charges);
        if status == UNKNOWN_BUNDLE {
            self.poller.poll_soon();
        }
    }

    pub fn on_tick(&mut self, host: &impl Host, now: Duration) {
        if let Err(error) = self.poller.on_tick(host, &self.endpoint, now) {
            self.log_once(error.into());
        }
        if let Some(sent) = self.sent.take_if(|sent| sent.call.is_overdue(now)) {
            self.outbox.restore(sent.batch);
        }
        self.outbox.renew_leases(now);
        if self.sent.is_none() && self.last_error.is_none() {
            self.send_batch(host, now);
        }
    }

    /// Takes the response to a poll or to a batch of telemetry.
    pub fn on_response(&mut self, host: &impl Host, token: CallToken, response: &CallResponse) {
        if let Some(sent) = self.sent.take_if(|sent| sent.call.token == token) {
            if response.status != BATCH_ACCEPTED {
                self.outbox.restore(sent.batch);
                self.log_once(SidecarError::Telemetry(response.status));
            }
        } else if self.poller.awaits(token) {
            match self.poller.on_response(host, &self.endpoint, response) {
                Ok(Progress::UpToDate) => self.last_error = None,
                Ok(Progress::Loading) => {}
                Err(error) => self.log_once(error.into()),
            }
        }
    }

    fn send_batch(&mut self, host: &impl Host, now: Duration) {
        let Some(batch) = self.outbox.take_batch() else {
            return;
        };
        let call = postcard::to_stdvec(&batch).ok().and_then(|body| {
            self.endpoint
                .call_in_background(host, report::PATH, &[], Some(&body), now)
        });
        match call {
            Some(call) => self.sent = Some(SentBatch { call, batch }),
            None => self.outbox.restore(batch),
        }
    }

    fn log_once(&mut self, error: SidecarError) {
        if self.last_error.as_ref() == Some(&error) {
            return;
        }
        let consequence = match self.bundle() {
            Some(_) => "the last good bundle stays",
            None => "there is no bundle yet",
        };
        log::warn!("{error}; {consequence}");
        self.last_error = Some(error);
    }
}
