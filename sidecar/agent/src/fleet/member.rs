//! One agent, and what its traffic has shown of it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use signalbox_protocol::policy::Upstream;
use signalbox_protocol::report::Service;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::AgentSpec;

/// How much the newest request counts in an agent's latency.
const SMOOTHING: f64 = 0.2;
/// Even the slowest agent gets some traffic, or it could never show that it has recovered.
const LEAST_WEIGHT: f64 = 0.02;
const FAILURES_BEFORE_REST: u32 = 3;
const REST: Duration = Duration::from_secs(10);
const PROBE_EVERY: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Member {
    pub name: String,
    pub spec: AgentSpec,
    /// `config`, `registration` or `consul`.
    pub source: &'static str,
    pub upstream: String,
    pub origin: String,
    /// Outlives a change of `spec`.
    pub health: Arc<Mutex<Health>>,
}

#[derive(Debug, Default)]
pub struct Health {
    pub latency_ms: Option<f64>,
    /// Its connection failed, and it has not accepted one since.
    pub is_down: bool,
    failures: u32,
    rests_until: Option<Instant>,
}

impl Member {
    pub fn new(
        name: &str,
        spec: &AgentSpec,
        source: &'static str,
        hosts: &[Upstream],
    ) -> Result<Self, String> {
        spec.check(name)?;
        let host = spec.host(name, hosts)?;
        Ok(Self {
            name: name.to_owned(),
            spec: spec.clone(),
            source,
            upstream: host.name.clone(),
            origin: host
                .address
                .as_ref()
                .map(|address| address.origin.clone())
                .unwrap_or_default(),
            health: Arc::default(),
        })
    }

    pub fn is_down(&self) -> bool {
        self.health.lock().is_down
    }

    /// Whether its last answers were all errors.
    pub fn is_resting(&self) -> bool {
        self.health
            .lock()
            .rests_until
            .is_some_and(|until| Instant::now() < until)
    }

    /// 1 while it meets its latency target, and a quarter at twice the target.
    pub fn weight(&self) -> f64 {
        let latency = self.health.lock().latency_ms.unwrap_or(0.0);
        (self.spec.latency_target_ms as f64 / latency)
            .powi(2)
            .clamp(LEAST_WEIGHT, 1.0)
    }

    pub fn observe(&self, service: Service) {
        let mut health = self.health.lock();
        match service {
            Service::Unknown => {}
            Service::Answered(micros) => {
                let latency = micros as f64 / 1e3;
                health.latency_ms = Some(
                    health
                        .latency_ms
                        .map_or(latency, |old| old + SMOOTHING * (latency - old)),
                );
                (health.failures, health.rests_until) = (0, None);
            }
            Service::Failed | Service::Unreachable => {
                health.failures = health.failures.saturating_add(1);
                if health.failures >= FAILURES_BEFORE_REST {
                    health.rests_until = Some(Instant::now() + REST);
                }
                if service == Service::Unreachable && !std::mem::replace(&mut health.is_down, true)
                {
                    tracing::warn!("the agent `{}` is down", self.name);
                    tokio::spawn(await_recovery(
                        self.origin.clone(),
                        Arc::downgrade(&self.health),
                    ));
                }
            }
        }
    }
}

/// Probes with connections, so that no client's request is spent on an agent that is still down.
async fn await_recovery(origin: String, health: Weak<Mutex<Health>>) {
    let url = Url::parse(&origin).ok();
    let address = url.and_then(|url| {
        Some(format!(
            "{}:{}",
            url.host_str()?,
            url.port_or_known_default()?
        ))
    });
    loop {
        sleep(PROBE_EVERY).await;
        let Some(health) = health.upgrade() else {
            return;
        };
        let accepts = match &address {
            Some(address) => matches!(
                timeout(PROBE_TIMEOUT, TcpStream::connect(address)).await,
                Ok(Ok(_))
            ),
            None => true,
        };
        if accepts {
            health.lock().is_down = false;
            return;
        }
    }
}
