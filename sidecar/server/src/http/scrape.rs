//! `/metrics`, which Prometheus scrapes.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use parking_lot::Mutex;
use prometheus::{TEXT_FORMAT, TextEncoder};

use super::extract::SidecarState;
use crate::decisions::Fault;
use crate::metrics::{BUNDLE_INFO, DECISIONS_UNLOGGED, FAULTS, PROXY_WORKERS, RECORDS_LOST};
use crate::sidecar::Sidecar;

/// Two scrapes at once would see each other's gauges half filled.
static SCRAPE_LOCK: Mutex<()> = Mutex::new(());

/// Every metric of the process, in Prometheus's text format.
pub async fn metrics(State(sidecar): SidecarState) -> impl IntoResponse {
    let _guard = SCRAPE_LOCK.lock();
    register_alert_counters();
    refresh_gauges(&sidecar);
    let text = TextEncoder::new()
        .encode_to_string(&prometheus::gather())
        .unwrap_or_default();
    ([(CONTENT_TYPE, TEXT_FORMAT)], text)
}

/// An alert on a counter's increase misses its first, unless the counter was seen at zero.
fn register_alert_counters() {
    RECORDS_LOST.inc_by(0);
    DECISIONS_UNLOGGED.inc_by(0);
    for fault in Fault::ALL {
        FAULTS.with_label_values(&[fault.as_str()]).inc_by(0);
    }
}

fn refresh_gauges(sidecar: &Sidecar) {
    BUNDLE_INFO.reset();
    BUNDLE_INFO
        .with_label_values(&[&sidecar.current().bundle.id])
        .set(1);
    PROXY_WORKERS.reset();
    for (group, workers) in sidecar.proxies.worker_counts() {
        PROXY_WORKERS
            .with_label_values(&[&group.proxy, &group.bundle])
            .set(workers as i64);
    }
}
