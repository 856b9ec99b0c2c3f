//! What an agent's traffic has shown of it.
//!
//! An agent is *down* from a failed connection until it accepts one, and gets no requests. It is
//! *ejected* for a while after several failures in a row, and gets requests only if no other can.

use std::sync::Weak;
use std::time::Duration;

use parking_lot::Mutex;
use signalbox_protocol::report::Service;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;
use url::Url;

/// How much the newest request counts in an agent's latency.
const SMOOTHING: f64 = 0.2;
const FAILURES_BEFORE_EJECTION: u32 = 3;
const EJECTION_TIME: Duration = Duration::from_secs(10);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Health(Mutex<Stats>);

#[derive(Debug, Default)]
struct Stats {
    /// A moving average.
    latency_ms: Option<f64>,
    is_down: bool,
    consecutive_failures: u32,
    ejected_until: Option<Instant>,
}

impl Health {
    pub fn latency_ms(&self) -> Option<f64> {
        self.0.lock().latency_ms
    }

    pub fn is_down(&self) -> bool {
        self.0.lock().is_down
    }

    pub fn is_ejected(&self) -> bool {
        self.0
            .lock()
            .ejected_until
            .is_some_and(|until| Instant::now() < until)
    }

    /// Counts how one request went, and returns whether the agent has gone down with it.
    pub fn record(&self, outcome: Service) -> bool {
        let mut stats = self.0.lock();
        let was_down = stats.is_down;
        match outcome {
            Service::Unknown => {}
            Service::Answered(micros) => stats.record_answer(micros as f64 / 1e3),
            Service::Failed => stats.record_failure(),
            Service::Unreachable => {
                stats.record_failure();
                stats.is_down = true;
            }
        }
        stats.is_down && !was_down
    }
}

impl Stats {
    fn record_answer(&mut self, latency_ms: f64) {
        self.latency_ms = Some(match self.latency_ms {
            Some(average) => average + SMOOTHING * (latency_ms - average),
            None => latency_ms,
        });
        self.consecutive_failures = 0;
        self.ejected_until = None;
    }

    fn record_failure(&mut self) {
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        if self.consecutive_failures >= FAILURES_BEFORE_EJECTION {
            self.ejected_until = Some(Instant::now() + EJECTION_TIME);
        }
    }
}

/// Probes with connections, so that no client's request is spent on an agent that is still down.
pub async fn probe_until_up(origin: String, health: Weak<Health>) {
    let address = host_and_port(&origin);
    loop {
        sleep(PROBE_INTERVAL).await;
        let Some(health) = health.upgrade() else {
            return;
        };
        let is_up = match &address {
            Some(address) => accepts_connection(address).await,
            None => true,
        };
        if is_up {
            health.0.lock().is_down = false;
            info!(origin, "an agent is up again");
            return;
        }
    }
}

fn host_and_port(origin: &str) -> Option<String> {
    let url = Url::parse(origin).ok()?;
    let host = url.host_str()?;
    let port = url.port_or_known_default()?;
    Some(format!("{host}:{port}"))
}

async fn accepts_connection(address: &str) -> bool {
    let connection = timeout(PROBE_TIMEOUT, TcpStream::connect(address)).await;
    matches!(connection, Ok(Ok(_)))
}
