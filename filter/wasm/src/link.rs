//! One VM's traffic with the sidecar: polling for bundles, reporting, and making callouts.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use signalbox_core::bundle::{Bundle, Loader, Need};
use signalbox_core::outbox::Outbox;
use signalbox_protocol::bundle::{CHUNK_PATH, MANIFEST_PATH};
use signalbox_protocol::report::{self, Report};
use signalbox_protocol::{VERSION, headers};

use crate::host::{self, CallResponse, Counter};
use crate::seed;

const POLL_MS: u64 = 700;
const POLL_JITTER_MS: u64 = 300;
/// Loading a part can block the worker, so a bundle that failed is not tried again at once.
const AFTER_BAD_BUNDLE: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(10);
/// A seed can be old, so the sidecar gets this long to answer first. Requests wait longer than that
/// for a bundle.
const BEFORE_SEED: Duration = Duration::from_millis(700);
/// Has Envoy try another replica when one did nothing: it was not reached, or it lacks the bundle
/// and answered 409.
const RETRIES: [(&str, &str); 2] = [
    (
        "x-envoy-retry-on",
        "connect-failure,refused-stream,reset-before-request,retriable-4xx",
    ),
    ("x-envoy-max-retries", "8"),
];

thread_local! {
    /// A listener update makes a new root context in the same VM, which then need not load the
    /// bundle again.
    static LINKS: RefCell<BTreeMap<String, Weak<RefCell<Link>>>> = RefCell::default();
}

/// A call that was dispatched. Its answer never comes if its root context ends first, hence the
/// deadline.
struct Pending {
    token: u32,
    deadline: Duration,
}

pub struct Link {
    pub loader: Loader,
    pub outbox: Outbox,
    cluster: String,
    authorization: String,
    proxy: String,
    worker: String,
    next_poll: Duration,
    /// Until it has been tried.
    seed: Option<&'static [u8]>,
    first_tick: Option<Duration>,
    fetch: Option<Pending>,
    report: Option<(Pending, Report)>,
    /// What went wrong last, until something goes right. Each fault is logged once.
    fault: Option<String>,
    bundle_failures: Counter,
}

impl Link {
    pub fn to(cluster: &str, token: &str) -> Rc<RefCell<Self>> {
        LINKS.with_borrow_mut(|links| {
            let link = links
                .get(cluster)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Rc::new(Self::new(cluster, token).into()));
            links.insert(cluster.to_owned(), Rc::downgrade(&link));
            link
        })
    }

    fn new(cluster: &str, token: &str) -> Self {
        let node = host::property(&["xds", "node", "id"]).unwrap_or_default();
        Self {
            loader: Loader::default(),
            outbox: Outbox::default(),
            cluster: cluster.to_owned(),
            authorization: format!("Bearer {token}"),
            proxy: node
                .into_iter()
                .filter(u8::is_ascii_graphic)
                .map(char::from)
                .collect(),
            worker: format!("{:016x}", host::random()),
            next_poll: Duration::ZERO,
            seed: seed::embedded(),
            first_tick: None,
            fetch: None,
            report: None,
            fault: None,
            bundle_failures: Counter::define("signalbox_filter_bundle_failures_total"),
        }
    }

    /// Sends a request to the sidecar. `None` when Envoy has no such cluster or no healthy host in
    /// it.
    pub fn call(
        &self,
        path: &str,
        extra: &[(&str, &str)],
        body: Option<&[u8]>,
        timeout: Duration,
    ) -> Option<u32> {
        let method = if body.is_some() { "POST" } else { "GET" };
        let version = VERSION.to_string();
        let own = [
            (":method", method),
            (":path", path),
            (":authority", "signalbox"),
            ("authorization", &self.authorization),
            (headers::PROTOCOL, &version),
        ];
        hostcalls::dispatch_http_call(
            &self.cluster,
            [&own[..], &RETRIES, extra].concat(),
            body,
            Vec::new(),
            timeout,
        )
        .ok()
    }

    pub fn poll_soon(&mut self) {
        self.next_poll = Duration::ZERO;
    }

    pub fn tick(&mut self, now: Duration) {
        self.fall_back_on_seed(now);
        if self.fetch.as_ref().is_none_or(|fetch| now > fetch.deadline) && now >= self.next_poll {
            self.fetch(now);
        }
        if let Some((_, report)) = self.report.take_if(|(pending, _)| now > pending.deadline) {
            self.outbox.restore(report);
        }
        self.outbox.renew(now);
        if self.report.is_none()
            && self.fault.is_none()
            && let Some(report) = self.outbox.take()
        {
            match postcard::to_stdvec(&report)
                .ok()
                .and_then(|body| self.start(report::PATH, &[], Some(&body), now))
            {
                Some(pending) => self.report = Some((pending, report)),
                None => self.outbox.restore(report),
            }
        }
    }

    pub fn on_response(&mut self, token: u32, response: &CallResponse) {
        if let Some((_, report)) = self.report.take_if(|(pending, _)| pending.token == token) {
            if response.status != 204 {
                self.outbox.restore(report);
                self.complain(format!(
                    "the sidecar answered a report with status {}",
                    response.status
                ));
            }
        } else if self
            .fetch
            .take_if(|pending| pending.token == token)
            .is_some()
        {
            self.on_fetched(response, host::now());
        }
    }

    fn fall_back_on_seed(&mut self, now: Duration) {
        let has_waited = now.saturating_sub(*self.first_tick.get_or_insert(now)) >= BEFORE_SEED;
        let is_needed =
            has_waited && self.loader.current().is_none() && self.loader.need() == Need::Manifest;
        match self
            .seed
            .take_if(|_| is_needed)
            .map(|seed| self.loader.sow(seed))
        {
            Some(Ok(())) => log::warn!(
                "the sidecar has given no bundle, so the module's seed serves until it does"
            ),
            Some(Err(error)) => log::error!("the module's seed was refused: {error}"),
            None => {}
        }
    }

    fn start(
        &self,
        path: &str,
        extra: &[(&str, &str)],
        body: Option<&[u8]>,
        now: Duration,
    ) -> Option<Pending> {
        let token = self.call(path, extra, body, TIMEOUT)?;
        Some(Pending {
            token,
            deadline: now.saturating_add(TIMEOUT).saturating_add(TIMEOUT),
        })
    }

    fn fetch(&mut self, now: Duration) {
        let path = match self.loader.need() {
            Need::Manifest => MANIFEST_PATH.to_owned(),
            Need::Chunk(digest) => [CHUNK_PATH, digest].concat(),
        };
        let running = format!(
            "\"{}\"",
            self.loader
                .current()
                .map_or_default(|bundle| bundle.id.as_str())
        );
        let extra = [
            ("if-none-match", &*running),
            (headers::PROXY, &self.proxy),
            (headers::WORKER, &self.worker),
        ];
        self.fetch = self.start(&path, &extra, None, now);
        let wait = if self.loader.current().is_some() {
            POLL_MS
        } else {
            0
        };
        self.next_poll = now.saturating_add(Duration::from_millis(
            wait.saturating_add(host::random() % POLL_JITTER_MS),
        ));
        if self.fetch.is_none() {
            self.complain(format!(
                "the cluster `{}` does not exist or has no healthy host",
                self.cluster
            ));
        }
    }

    fn on_fetched(&mut self, response: &CallResponse, now: Duration) {
        let running = self.loader.current().cloned();
        match response.status {
            304 => {
                self.loader.confirm();
                self.fault = None;
            }
            200 => match self.loader.receive(&response.body) {
                // Requests are waiting for the first bundle. A later one comes a part a tick, so
                // that none is held up.
                Ok(()) if self.loader.current().is_none() => self.fetch(now),
                // A replica that is behind.
                Ok(()) if self.loader.need() == Need::Manifest && self.runs(running.as_ref()) => {
                    self.fault = None
                }
                Ok(()) => self.poll_soon(),
                Err(error) => {
                    self.bundle_failures.increment();
                    self.next_poll = now.saturating_add(AFTER_BAD_BUNDLE);
                    self.complain(format!("a bundle was refused: {error}"));
                }
            },
            401 | 403 => {
                self.complain("the sidecar does not accept the filter's SIGNALBOX_TOKEN".to_owned())
            }
            status => {
                self.loader.abandon();
                self.complain(format!("polling the sidecar gave status {status}"));
            }
        }
    }

    fn runs(&self, bundle: Option<&Arc<Bundle>>) -> bool {
        self.loader.current().map(Arc::as_ptr) == bundle.map(Arc::as_ptr)
    }

    fn complain(&mut self, fault: String) {
        if self.fault.as_ref() != Some(&fault) {
            let outcome = if self.loader.current().is_some() {
                "the last good bundle stays"
            } else {
                "there is no bundle yet"
            };
            log::warn!("{fault}; {outcome}");
            self.fault = Some(fault);
        }
    }
}
