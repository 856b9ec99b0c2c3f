//! Metrics, in the default registry. Every label is a configured name or a fixed word.

use std::sync::LazyLock;

use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, register_histogram_vec,
    register_int_counter, register_int_counter_vec, register_int_gauge_vec,
};

macro_rules! metrics {
    ($($name:ident: $kind:ty = $registration:expr;)*) => {
        $(pub(crate) static $name: LazyLock<$kind> = LazyLock::new(|| $registration.expect("a unique, valid name"));)*
    };
}

metrics! {
    CALLS: IntCounterVec = register_int_counter_vec!("signalbox_tool_calls_total", "Tool calls, by outcome.", &["tool", "status"]);
    DURATION: HistogramVec = register_histogram_vec!(
        "signalbox_tool_duration_seconds",
        "A tool call's whole time.",
        &["tool"],
        vec![0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0]
    );
    RETRIES: IntCounterVec = register_int_counter_vec!("signalbox_tool_retries_total", "Attempts after the first.", &["tool"]);
    IN_FLIGHT: IntGaugeVec = register_int_gauge_vec!("signalbox_tool_in_flight", "Calls that run or wait for a slot.", &["tool"]);
    BREAKER_OPENED: IntCounterVec =
        register_int_counter_vec!("signalbox_tool_breaker_opened_total", "Times that a breaker opened.", &["tool"]);
    CACHE: IntCounterVec =
        register_int_counter_vec!("signalbox_tool_cache_total", "Calls of cached tools, by what the cache did.", &["tool", "result"]);
    SEMANTIC_CHECKS: IntCounterVec = register_int_counter_vec!(
        "signalbox_tool_semantic_checks_total",
        "Semantic matches that were checked against a real call.",
        &["tool", "result"]
    );
    SELECTIONS_DEGRADED: IntCounter =
        register_int_counter!("signalbox_tool_selections_degraded_total", "Selections made without the embedder.");
    AUDIT_DROPPED: IntCounter =
        register_int_counter!("signalbox_tool_audit_dropped_total", "Audit records that could not be written.");
    DRIFT: IntGaugeVec = register_int_gauge_vec!(
        "signalbox_tool_drift",
        "Differences between a descriptor and its live schema; -1 if that could not be read.",
        &["tool"]
    );
}
