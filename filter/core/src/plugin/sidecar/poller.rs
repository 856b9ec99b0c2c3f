//! Keeps the bundle up to date, and falls back on the module's seed while there is none.

use std::sync::Arc;
use std::time::Duration;

use signalbox_protocol::bundle::{CHUNK_PATH, MANIFEST_PATH};
use signalbox_protocol::headers;

use super::endpoint::{Endpoint, PendingCall};
use crate::bundle::{Bundle, BundleError, Loader, Need};
use crate::host::{CallToken, Host};
use crate::plugin::host_ext::{CallResponse, Counter};

const POLL_INTERVAL: Duration = Duration::from_millis(700);
const POLL_JITTER_MS: u64 = 300;
/// Loading a part can block the worker, so a bundle that failed is not tried again at once.
const BAD_BUNDLE_BACKOFF: Duration = Duration::from_secs(5);
/// A seed can be old, so the sidecar gets this long to answer first. Requests wait longer than that
/// for a bundle.
const SEED_DELAY: Duration = Duration::from_millis(700);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PollError {
    #[error("the cluster `{0}` does not exist or has no healthy host")]
    Unreachable(String),
    #[error("the sidecar does not accept the filter's SIGNALBOX_TOKEN")]
    Unauthorized,
    #[error("polling the sidecar gave status {0}")]
    Status(u16),
    #[error("a bundle was refused: {0}")]
    BadBundle(BundleError),
}

/// What a successful poll found.
pub enum Progress {
    /// The sidecar has nothing newer.
    UpToDate,
    /// A bundle is on its way, or has just arrived.
    Loading,
}

pub struct Poller {
    loader: Loader,
    /// With `worker_id`, this tells the sidecar who runs which bundle.
    proxy_id: String,
    worker_id: String,
    pending: Option<PendingCall>,
    next_poll: Duration,
    first_tick: Option<Duration>,
    /// Present until it has been tried.
    seed: Option<&'static [u8]>,
    bundle_failures: Counter,
}

impl Poller {
    pub fn new(host: &impl Host) -> Self {
        let node_id = host.property(&["xds", "node", "id"]).unwrap_or_default();
        Self {
            loader: Loader::default(),
            proxy_id: node_id
                .into_iter()
                .filter(u8::is_ascii_graphic)
                .map(char::from)
                .collect(),
            worker_id: format!("{:016x}", host.random()),
            pending: None,
            next_poll: Duration::ZERO,
            first_tick: None,
            seed: host.seed(),
            bundle_failures: Counter::define(host, "signalbox_filter_bundle_failures_total"),
        }
    }

    /// The last good bundle.
    pub fn bundle(&self) -> Option<&Arc<Bundle>> {
        self.loader.current()
    }

    /// Has the next tick poll.
    pub fn poll_soon(&mut self) {
        self.next_poll = Duration::ZERO;
    }

    /// Whether `token` is that of the poll in flight.
    pub fn awaits(&self, token: CallToken) -> bool {
        self.pending
            .as_ref()
            .is_some_and(|call| call.token == token)
    }

    pub fn on_tick(
        &mut self,
        host: &impl Host,
        endpoint: &Endpoint,
        now: Duration,
    ) -> Result<(), PollError> {
        self.fall_back_on_seed(now);
        let is_idle = self
            .pending
            .as_ref()
            .is_none_or(|call| call.is_overdue(now));
        if is_idle && now >= self.next_poll {
            self.poll(host, endpoint, now)?;
        }
        Ok(())
    }

    /// Takes the response to the poll in flight.
    pub fn on_response(
        &mut self,
        host: &impl Host,
        endpoint: &Endpoint,
        response: &CallResponse,
    ) -> Result<Progress, PollError> {
        self.pending = None;
        let now = host.now();
        match response.status {
            200 => self.load(host, endpoint, &response.body, now),
            304 => {
                self.loader.confirm();
                Ok(Progress::UpToDate)
            }
            401 | 403 => Err(PollError::Unauthorized),
            status => {
                self.loader.abandon();
                Err(PollError::Status(status))
            }
        }
    }

    fn fall_back_on_seed(&mut self, now: Duration) {
        let first_tick = *self.first_tick.get_or_insert(now);
        let has_waited = now.saturating_sub(first_tick) >= SEED_DELAY;
        if !has_waited || self.bundle().is_some() || self.loader.need() != Need::Manifest {
            return;
        }
        let Some(seed) = self.seed.take() else {
            return;
        };
        match self.loader.load_seed(seed) {
            Ok(()) => log::warn!(
                "the sidecar has given no bundle, so the module's seed serves until it does"
            ),
            Err(error) => log::error!("the module's seed was refused: {error}"),
        }
    }

    /// Asks for the manifest, or for the next chunk of a bundle that is on its way.
    fn poll(
        &mut self,
        host: &impl Host,
        endpoint: &Endpoint,
        now: Duration,
    ) -> Result<(), PollError> {
        let path = match self.loader.need() {
            Need::Manifest => MANIFEST_PATH.to_owned(),
            Need::Chunk(digest) => [CHUNK_PATH, digest].concat(),
        };
        let bundle_id = self.bundle().map_or_default(|bundle| bundle.id.as_str());
        let etag = format!("\"{bundle_id}\"");
        let headers = [
            ("if-none-match", etag.as_str()),
            (headers::PROXY, &self.proxy_id),
            (headers::WORKER, &self.worker_id),
        ];
        self.pending = endpoint.call_in_background(host, &path, &headers, None, now);

        let interval = self.bundle().map_or(Duration::ZERO, |_| POLL_INTERVAL);
        let jitter = Duration::from_millis(host.random() % POLL_JITTER_MS);
        self.next_poll = now.saturating_add(interval).saturating_add(jitter);
        match self.pending {
            Some(_) => Ok(()),
            None => Err(PollError::Unreachable(endpoint.cluster.clone())),
        }
    }

    /// Gives the loader a manifest or a chunk.
    fn load(
        &mut self,
        host: &impl Host,
        endpoint: &Endpoint,
        content: &[u8],
        now: Duration,
    ) -> Result<Progress, PollError> {
        let previous = self.bundle().cloned();
        if let Err(error) = self.loader.receive(content) {
            self.bundle_failures.increment(host);
            self.next_poll = now.saturating_add(BAD_BUNDLE_BACKOFF);
            return Err(PollError::BadBundle(error));
        }
        let Some(current) = self.bundle() else {
            // Requests are waiting for the first bundle, so it does not wait for ticks.
            self.poll(host, endpoint, now)?;
            return Ok(Progress::Loading);
        };
        let is_unchanged = previous.is_some_and(|previous| Arc::ptr_eq(&previous, current));
        if is_unchanged && self.loader.need() == Need::Manifest {
            // The offer came from a replica that is behind.
            return Ok(Progress::UpToDate);
        }
        // A later bundle comes one part a tick, so that no request is held up.
        self.poll_soon();
        Ok(Progress::Loading)
    }
}
