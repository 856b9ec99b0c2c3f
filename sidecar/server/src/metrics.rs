//! Prometheus metrics of the data path and the config. Every label's values come from the config,
//! and so are bounded. A metric is registered, and so appears, when it is first used.

use std::sync::LazyLock;

use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, register_histogram_vec,
    register_int_counter, register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};

const STAGE_BUCKETS: [f64; 14] = [
    25e-6, 50e-6, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.05, 0.25, 1.0, 5.0,
];
/// The boundaries that OpenTelemetry's GenAI conventions advise.
const REQUEST_BUCKETS: [f64; 14] = [
    0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92,
];
const API_BUCKETS: [f64; 7] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];
const TOKEN_BUCKETS: [f64; 11] = [
    1.0,
    4.0,
    16.0,
    64.0,
    256.0,
    1024.0,
    4096.0,
    16384.0,
    65536.0,
    262_144.0,
    1_048_576.0,
];
const CONFIDENCE_BUCKETS: [f64; 8] = [0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95];

pub static CONFIG_RELOADS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_vec(
        "signalbox_config_reloads_total",
        "Reloads of the config.",
        &["result"],
    )
});
pub static CONFIG_LAST_RELOAD_SUCCESSFUL: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge(
        "signalbox_config_last_reload_successful",
        "0 while the files on disk are refused.",
    )
});

pub static RECORDS_LOST: LazyLock<IntCounter> = LazyLock::new(|| {
    counter(
        "signalbox_filter_records_lost_total",
        "Requests that a filter could not report in time.",
    )
});
pub static DECISIONS_UNLOGGED: LazyLock<IntCounter> = LazyLock::new(|| {
    counter(
        "signalbox_decisions_unlogged_total",
        "Decision records that could not be written.",
    )
});
pub static BUNDLE_PIN: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge_vec(
        "signalbox_bundle_pin",
        "1 while a pin holds, or names a bundle that is not here.",
        &["state"],
    )
});

pub static API_IN_FLIGHT: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge_vec(
        "signalbox_api_in_flight",
        "Requests that the sidecar serves or has queued.",
        &["path"],
    )
});
pub static API_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram_vec(
        "signalbox_api_duration_seconds",
        "Until the sidecar's reply begins.",
        &["path", "status"],
        &API_BUCKETS,
    )
});

pub static FAULTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_vec(
        "signalbox_faults_total",
        "Chats that failed or went without something.",
        &["fault"],
    )
});
pub static BUNDLE_INFO: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge_vec(
        "signalbox_bundle_info",
        "The bundle of this sidecar's config.",
        &["bundle"],
    )
});
pub static PROXY_WORKERS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge_vec(
        "signalbox_proxy_workers",
        "Filter VMs by the bundle that they run.",
        &["proxy", "bundle"],
    )
});

pub static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_vec(
        "signalbox_requests_total",
        "Chat requests.",
        &["route", "upstream", "outcome", "mode"],
    )
});
pub static INTENTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_vec(
        "signalbox_intents_total",
        "Classified requests.",
        &["intent", "tier"],
    )
});
pub static INTENT_CONFIDENCE: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram_vec(
        "signalbox_intent_confidence",
        "Confidence in the intent.",
        &["tier"],
        &CONFIDENCE_BUCKETS,
    )
});
pub static DEGRADED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_vec(
        "signalbox_degraded_total",
        "Steps that were skipped.",
        &["step"],
    )
});
pub static TRIMMED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_vec(
        "signalbox_trimmed_total",
        "What trimming cut, by unit.",
        &["upstream", "unit"],
    )
});
pub static TOKENS_USED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_vec(
        "signalbox_tokens_total",
        "Tokens used.",
        &["tenant", "upstream", "type", "source"],
    )
});
pub static STAGE_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram_vec(
        "signalbox_stage_duration_seconds",
        "Time before forwarding.",
        &["stage"],
        &STAGE_BUCKETS,
    )
});
pub static TOKEN_USAGE: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram_vec(
        "gen_ai_client_token_usage",
        "Tokens a request.",
        &["upstream", "gen_ai_token_type"],
        &TOKEN_BUCKETS,
    )
});
pub static REQUEST_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram_vec(
        "gen_ai_server_request_duration_seconds",
        "From a request's end to its reply's.",
        &["upstream"],
        &REQUEST_BUCKETS,
    )
});
pub static TIME_TO_FIRST_TOKEN: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram_vec(
        "gen_ai_server_time_to_first_token_seconds",
        "Until a stream's first text.",
        &["upstream"],
        &REQUEST_BUCKETS,
    )
});

const UNIQUE_NAME: &str = "each metric has its own name";

fn counter(name: &str, help: &str) -> IntCounter {
    register_int_counter!(name, help).expect(UNIQUE_NAME)
}

fn counter_vec(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register_int_counter_vec!(name, help, labels).expect(UNIQUE_NAME)
}

fn gauge(name: &str, help: &str) -> IntGauge {
    register_int_gauge!(name, help).expect(UNIQUE_NAME)
}

fn gauge_vec(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register_int_gauge_vec!(name, help, labels).expect(UNIQUE_NAME)
}

fn histogram_vec(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
    register_histogram_vec!(name, help, labels, buckets.to_vec()).expect(UNIQUE_NAME)
}
