//! Admits requests, and starts a task for each one's loop.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderValue};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::State;
use signalbox_tools::Executor;
use signalbox_wire::reply::Reply;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug};

use super::driver::Run;
use super::job::Job;
use super::request::Request;
use super::response::{self, Response};
use super::services::Services;
use super::sink::ReplySink;
use crate::metrics;
use crate::pool::Fleet;

const MAX_LOOPS: usize = 16_384;

/// Runs loops.
pub struct Loops {
    services: Arc<Services>,
    permits: Arc<Semaphore>,
}

impl Loops {
    /// `state` keeps cached answers, and the loops that wait for their client.
    pub fn new(executor: Executor, state: State, pool: Arc<Fleet>) -> Arc<Self> {
        let services = Services {
            executor,
            state,
            pool,
            calls_in_flight: AtomicUsize::new(0),
        };
        Arc::new(Self {
            services: Arc::new(services),
            permits: Arc::new(Semaphore::new(MAX_LOOPS)),
        })
    }

    /// Answers `body`. Dropping the future, or the response's stream, cancels all but a write that
    /// has begun.
    pub async fn serve(self: &Arc<Self>, mut job: Job, body: Bytes) -> Response {
        detach_from_read_buffer(&mut job.headers);
        let api = job.api();
        let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else {
            debug!(
                limit = MAX_LOOPS,
                "refusing a request: too many loops are running"
            );
            let refusal = Refusal::new(
                Cause::Unavailable,
                "the sidecar runs as many loops as it can",
            );
            return Reply::refusal(api, &refusal).into();
        };
        let request = match Request::read(body, api) {
            Ok(request) => request,
            Err(refusal) => return Reply::refusal(api, &refusal).into(),
        };
        let keep_alive = request
            .stream
            .then(|| Duration::from_millis(job.route.limits.keep_alive_ms));
        let (sender, receiver) = response::channel(api);
        let sink = ReplySink::new(api, &request, sender);
        let run = Box::new(Run::new(Arc::clone(&self.services), job, sink));
        let task = async move {
            let _running = metrics::RunningLoop::start();
            let _permit = permit;
            run.run_to_end(request).await;
        };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        receiver.into_response(task, keep_alive).await
    }
}

/// A header's value is a view of its connection's read buffer, and would keep all of that alive for
/// the whole stream.
fn detach_from_read_buffer(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
            *value = copy;
        }
    }
}
