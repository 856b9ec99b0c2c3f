//! One chat request, from its headers until it is forwarded or answered.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use proxy_wasm::types::BufferType;
use signalbox_core::bundle::Bundle;
use signalbox_core::exchange::{Exchange, Forward, HeaderEdit, Step};
use signalbox_core::head::Head;
use signalbox_protocol::callout::{self, Callout};
use signalbox_protocol::plugin::{FailurePolicy, Role};
use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::{Report, Settlement};
use signalbox_wire::reply::Reply;

use crate::allowance::Allowance;
use crate::holder::Address;
use crate::host::{self, CallResponse};
use crate::worker::Worker;

/// How long a request waits for the first bundle, for its holder, or for a sign that its body can
/// be read.
const PATIENCE: Duration = Duration::from_secs(2);

const NO_HOLDER: &str =
    "Signalbox's reader has no holder after it: the holder is missing, or stands before the reader";
const NO_FLAG: &str = "Signalbox's role `single` needs allow_on_headers_stop_iteration: set it, or use a reader and a holder";
const NO_BUNDLE: &str = "Signalbox has no policy yet: the filter has not reached its sidecar";

/// What becomes of the request when a step returns.
pub enum Next {
    /// Envoy carries it on.
    Release,
    /// It stays paused until the callout with this token is answered.
    Await(u32),
    /// It stays paused, because it is waiting or has been answered.
    Hold,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Reading,
    /// All of it has come.
    Deciding,
    Forwarded,
    Answered,
}

/// No borrow of it is held across a host call that can re-enter the VM.
pub struct Chat {
    pub context: u32,
    pub api: Api,
    pub phase: Cell<Phase>,
    /// Absent until there is a bundle. Until then, `head` keeps the headers.
    pub exchange: RefCell<Option<Exchange>>,
    /// When the request's last byte came, or until then its headers.
    pub since: Cell<Duration>,
    worker: Rc<Worker>,
    head: Cell<Head>,
    head_size: usize,
    body_size: Cell<usize>,
    /// Whether the client's `content-length` is still there, which spares a host call.
    keeps_length: Cell<bool>,
    allowance: Allowance,
    holder: Cell<Option<Address>>,
    /// What the callout carried, in case it fails.
    settlement: Cell<Settlement>,
    decided: Cell<Option<Step>>,
}

impl Chat {
    pub fn new(context: u32, worker: Rc<Worker>, api: Api, head: Head) -> Rc<Self> {
        Rc::new(Self {
            context,
            api,
            phase: Cell::new(Phase::Reading),
            exchange: RefCell::new(None),
            since: Cell::new(host::now()),
            keeps_length: Cell::new(
                worker.proxy.settings.role == Role::Single && head.text("content-length").is_some(),
            ),
            worker,
            head_size: head.size(),
            head: Cell::new(head),
            body_size: Cell::new(0),
            allowance: Allowance::default(),
            holder: Cell::new(None),
            settlement: Cell::default(),
            decided: Cell::new(None),
        })
    }

    pub fn is_unanswered(&self) -> bool {
        matches!(self.phase.get(), Phase::Reading | Phase::Deciding)
    }

    /// Binds the request to `bundle`.
    pub fn open(&self, bundle: Arc<Bundle>) {
        let head = self.head.take();
        let caller = head.caller(&bundle.policy, host::property);
        self.exchange.replace(Some(Exchange::new(
            bundle,
            self.api,
            head,
            caller,
            self.since.get().as_secs(),
        )));
    }

    pub fn with_exchange<T>(&self, action: impl FnOnce(&mut Exchange) -> T) -> Option<T> {
        self.exchange.borrow_mut().as_mut().map(action)
    }

    /// Accounts for the headers, and for `body_bytes` that are kept in the VM beyond this callback.
    pub fn keep(&self, body_bytes: usize) -> Result<(), Refusal> {
        self.allowance
            .resize(self.head_size.saturating_add(body_bytes))
    }

    /// Notes that `body_size` bytes have come in all. False when that got the request refused.
    pub fn admit(&self, body_size: usize) -> bool {
        self.body_size.set(body_size);
        let refusal = self
            .with_exchange(|exchange| exchange.admit(body_size))
            .and_then(Result::err);
        refusal
            .or_else(|| self.keep(0).err())
            .map(|refusal| self.refuse(&refusal))
            .is_none()
    }

    pub fn on_complete(self: &Rc<Self>) -> Next {
        self.phase.set(Phase::Deciding);
        self.since.set(host::now());
        self.decide()
    }

    /// Looks at a parked request again.
    pub fn retry(self: &Rc<Self>) -> Next {
        match self.phase.get() {
            Phase::Reading => self.watch_for_body(),
            _ => self.decide(),
        }
    }

    /// Without the flag, Envoy keeps the body from a filter that holds the headers, and the request
    /// would hang.
    fn watch_for_body(self: &Rc<Self>) -> Next {
        // With no declared length, this property is the number of bytes that Envoy has received.
        host::remove_request_header("content-length");
        self.keeps_length.set(false);
        let has_come = host::property(&["request", "size"])
            .is_some_and(|size| size.iter().any(|byte| *byte != 0));
        if has_come {
            self.wait_or(|| self.misconfigured(NO_FLAG))
        } else {
            self.wait()
        }
    }

    fn wait(self: &Rc<Self>) -> Next {
        self.worker.park(self);
        Next::Hold
    }

    fn wait_or(self: &Rc<Self>, give_up: impl FnOnce() -> Next) -> Next {
        if host::now().saturating_sub(self.since.get()) < PATIENCE {
            self.wait()
        } else {
            give_up()
        }
    }

    fn decide(self: &Rc<Self>) -> Next {
        if self.worker.proxy.settings.role == Role::Reader && self.holder.get().is_none() {
            match Address::of_holder() {
                None => return self.wait_or(|| self.misconfigured(NO_HOLDER)),
                holder => self.holder.set(holder),
            }
        }
        if self.exchange.borrow().is_none() {
            match self.worker.bundle() {
                Some(bundle) => self.open(bundle),
                None => return self.wait_or(|| self.follow_failure_policy()),
            }
        }
        let body = host::read(BufferType::HttpRequestBody, self.body_size.get());
        self.decided.set(self.with_exchange(|exchange| {
            let step = exchange.begin(&self.worker.proxy, body);
            exchange.record.micros.filter = host::micros_since(self.since.get());
            step
        }));
        match self.keep(
            self.with_exchange(|exchange| exchange.waiting_bytes())
                .unwrap_or(0),
        ) {
            Ok(()) => self.deliver(),
            Err(refusal) => self.refuse(&refusal),
        }
    }

    fn follow_failure_policy(&self) -> Next {
        self.worker.requests_without_bundle.increment();
        match self.worker.proxy.settings.on_failure {
            FailurePolicy::Closed => self.refuse(&Refusal::new(Cause::Unavailable, NO_BUNDLE)),
            FailurePolicy::Open => self.forward(Forward::default()),
        }
    }

    /// Takes the sidecar's answer. Returns whether carrying it out would make the body longer.
    pub fn on_decision(&self, response: &CallResponse) -> bool {
        let decision = serde_json::from_slice(&response.body)
            .ok()
            .filter(|_| response.status == 200);
        let settlement = self.settlement.take();
        if decision.is_none() {
            self.worker.callout_failures.increment();
            let mut link = self.worker.link.borrow_mut();
            link.outbox.restore(Report {
                settlement,
                ..Report::default()
            });
            if response.status == 409 {
                link.poll_soon();
            }
        }
        let step = self.with_exchange(|exchange| {
            let (answered, micros) = (host::now(), &mut exchange.record.micros);
            micros.callout = Some(
                (answered.saturating_sub(self.since.get()).as_micros() as u64)
                    .saturating_sub(micros.filter),
            );
            let step = exchange.resume(&self.worker.proxy, decision);
            exchange.record.micros.filter = exchange
                .record
                .micros
                .filter
                .saturating_add(host::micros_since(answered));
            if let Some(lease) = exchange.lease() {
                self.worker.link.borrow_mut().outbox.hold(lease.clone());
            }
            step
        });
        let grows = matches!(&step, Some(Step::Forward(Forward { body: Some(body), .. })) if body.len() > self.body_size.get());
        self.decided.set(step);
        grows
    }

    /// Carries out the step that was last decided.
    pub fn deliver(self: &Rc<Self>) -> Next {
        match self.decided.take() {
            Some(Step::Forward(forward)) => self.forward(forward),
            Some(Step::Reply(reply)) => self.answer(&reply),
            Some(Step::Call(callout, wait_ms)) => self
                .call(*callout, wait_ms)
                .map(Next::Await)
                .unwrap_or_else(|| {
                    self.on_decision(&CallResponse {
                        status: 0,
                        body: Vec::new(),
                    });
                    self.deliver()
                }),
            None => Next::Hold,
        }
    }

    fn call(&self, mut callout: Callout, wait_ms: u64) -> Option<u32> {
        let mut link = self.worker.link.borrow_mut();
        callout.settlement = link.outbox.take_settlement();
        let body = serde_json::to_vec(&callout).unwrap_or_default();
        self.settlement.set(callout.settlement);
        let exchange = self.exchange.borrow();
        let record = &exchange.as_ref()?.record;
        let tracing = [
            ("traceparent", &record.traceparent),
            ("x-request-id", &record.request_id),
        ];
        let tracing: Vec<_> = tracing
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
            .collect();
        link.call(
            callout::PATH,
            &tracing,
            Some(&body),
            Duration::from_millis(wait_ms.max(1)),
        )
    }

    fn forward(
        &self,
        Forward {
            body,
            headers: mut edits,
        }: Forward,
    ) -> Next {
        if let Some(body) = &body {
            host::replace(
                BufferType::HttpRequestBody,
                self.body_size.get(),
                body.as_bytes(),
            );
            // Envoy answers 413 from inside that call when the body no longer fits its buffer.
            if !self.is_unanswered() {
                return Next::Hold;
            }
        }
        self.phase.set(Phase::Forwarded);
        let _ = self.keep(0);
        if body.is_some() || !self.keeps_length.get() {
            let length = body.map_or(self.body_size.get(), |body| body.len());
            edits.push(HeaderEdit::set("content-length", length.to_string()));
        }
        match self.holder.get() {
            Some(holder) => holder.release(&edits),
            None => host::edit_request_headers(&edits),
        }
        Next::Release
    }

    fn misconfigured(&self, message: &str) -> Next {
        log::error!("{message}");
        self.refuse(&Refusal::new(Cause::Misconfigured, message))
    }

    /// Records `refusal` and words it for the caller's API.
    pub fn word(&self, refusal: &Refusal) -> Reply {
        self.with_exchange(|exchange| exchange.refuse(refusal))
            .unwrap_or_else(|| Reply::refusal(self.api, refusal))
    }

    pub fn refuse(&self, refusal: &Refusal) -> Next {
        self.answer(&self.word(refusal))
    }

    fn answer(&self, reply: &Reply) -> Next {
        self.phase.set(Phase::Answered);
        host::send(reply);
        Next::Hold
    }
}
