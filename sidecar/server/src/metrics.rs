//! Prometheus metrics of the data path and the config. Every label's values come from the config,
//! and so are bounded.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, register_histogram_vec,
    register_int_counter, register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};
use signalbox_protocol::report::Record;

use crate::decisions::Fault;
use crate::sidecar::Sidecar;

const STAGE_SECONDS: [f64; 14] = [
    25e-6, 50e-6, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.05, 0.25, 1.0, 5.0,
];
/// The boundaries that OpenTelemetry's GenAI conventions advise.
const REQUEST_SECONDS: [f64; 14] = [
    0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92,
];
const API_SECONDS: [f64; 7] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];
const TOKENS: [f64; 11] = [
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
const CONFIDENCES: [f64; 8] = [0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95];

macro_rules! metrics {
    ($($visibility:vis $name:ident: $kind:ty = $registration:expr;)*) => {
        $($visibility static $name: LazyLock<$kind> = LazyLock::new(|| $registration.expect("each metric has its own name"));)*
    };
}

metrics! {
    pub CONFIG_RELOADS: IntCounterVec =
        register_int_counter_vec!("signalbox_config_reloads_total", "Reloads of the config.", &["result"]);
    pub CONFIG_LAST_RELOAD_SUCCESSFUL: IntGauge =
        register_int_gauge!("signalbox_config_last_reload_successful", "0 while the files on disk are refused.");
    pub RECORDS_LOST: IntCounter =
        register_int_counter!("signalbox_filter_records_lost_total", "Requests that a filter could not report in time.");
    pub DECISIONS_UNLOGGED: IntCounter =
        register_int_counter!("signalbox_decisions_unlogged_total", "Decision records that could not be written.");
    pub BUNDLE_PIN: IntGaugeVec =
        register_int_gauge_vec!("signalbox_bundle_pin", "1 while a pin holds, or names a bundle that is not here.", &["state"]);
    pub API_IN_FLIGHT: IntGaugeVec =
        register_int_gauge_vec!("signalbox_api_in_flight", "Requests that the sidecar serves or has queued.", &["path"]);
    pub API_DURATION: HistogramVec = register_histogram_vec!(
        "signalbox_api_duration_seconds", "Until the sidecar's reply begins.", &["path", "status"], API_SECONDS.into()
    );
    FAULTS: IntCounterVec =
        register_int_counter_vec!("signalbox_faults_total", "Chats that failed or went without something.", &["fault"]);
    BUNDLE: IntGaugeVec = register_int_gauge_vec!("signalbox_bundle_info", "The bundle of this sidecar's config.", &["bundle"]);
    PROXY_WORKERS: IntGaugeVec =
        register_int_gauge_vec!("signalbox_proxy_workers", "Filter VMs by the bundle that they run.", &["proxy", "bundle"]);
    REQUESTS: IntCounterVec =
        register_int_counter_vec!("signalbox_requests_total", "Chat requests.", &["route", "upstream", "outcome", "mode"]);
    INTENTS: IntCounterVec = register_int_counter_vec!("signalbox_intents_total", "Classified requests.", &["intent", "tier"]);
    CONFIDENCE: HistogramVec =
        register_histogram_vec!("signalbox_intent_confidence", "Confidence in the intent.", &["tier"], CONFIDENCES.into());
    DEGRADED: IntCounterVec = register_int_counter_vec!("signalbox_degraded_total", "Steps that were skipped.", &["step"]);
    TRIMMED: IntCounterVec =
        register_int_counter_vec!("signalbox_trimmed_total", "What trimming cut, by unit.", &["upstream", "unit"]);
    TOKENS_USED: IntCounterVec =
        register_int_counter_vec!("signalbox_tokens_total", "Tokens used.", &["tenant", "upstream", "type", "source"]);
    STAGE: HistogramVec =
        register_histogram_vec!("signalbox_stage_duration_seconds", "Time before forwarding.", &["stage"], STAGE_SECONDS.into());
    TOKEN_USAGE: HistogramVec =
        register_histogram_vec!("gen_ai_client_token_usage", "Tokens a request.", &["upstream", "gen_ai_token_type"], TOKENS.into());
    DURATION: HistogramVec = register_histogram_vec!(
        "gen_ai_server_request_duration_seconds", "From a request's end to its reply's.", &["upstream"], REQUEST_SECONDS.into()
    );
    FIRST_TOKEN: HistogramVec = register_histogram_vec!(
        "gen_ai_server_time_to_first_token_seconds", "Until a stream's first text.", &["upstream"], REQUEST_SECONDS.into()
    );
}

pub fn outcome(record: &Record) -> &'static str {
    match (record.refused, record.status) {
        (Some(cause), _) => cause.code(),
        (None, 0) => "client_left",
        (None, ..400) => "ok",
        (None, 400..500) => "upstream_4xx",
        (None, _) => "upstream_5xx",
    }
}

/// Counts one request that a filter reported.
pub fn observe(record: &Record) {
    let seconds = |micros: u64| micros as f64 / 1e6;
    let [route, upstream, tenant] =
        [&record.route, &record.upstream, &record.tenant].map(|name| name.as_deref().unwrap_or(""));
    REQUESTS
        .with_label_values(&[
            route,
            upstream,
            outcome(record),
            if record.shadow { "shadow" } else { "enforce" },
        ])
        .inc();
    if let Some((intent, tier, confidence)) = &record.intent {
        INTENTS.with_label_values(&[intent, tier.as_str()]).inc();
        CONFIDENCE
            .with_label_values(&[tier.as_str()])
            .observe((*confidence).into());
    }
    record
        .degraded
        .iter()
        .for_each(|step| DEGRADED.with_label_values(&[step.as_str()]).inc());
    if let Some(cut) = record.trimmed {
        let units = [
            ("requests", 1),
            ("messages", cut.messages),
            ("tool_results", cut.tool_results),
            ("passages", cut.passages),
            ("tokens", cut.tokens),
        ];
        units.into_iter().for_each(|(unit, amount)| {
            TRIMMED
                .with_label_values(&[upstream, unit])
                .inc_by(amount as u64)
        });
    }
    for (stage, micros) in [
        ("filter", Some(record.micros.filter)),
        ("callout", record.micros.callout),
    ] {
        micros
            .into_iter()
            .for_each(|micros| STAGE.with_label_values(&[stage]).observe(seconds(micros)));
    }
    let Some(usage) = record.usage else { return };
    for (kind, tokens) in [("input", usage.input), ("output", usage.output)] {
        TOKENS_USED
            .with_label_values(&[
                tenant,
                upstream,
                kind,
                if usage.estimated {
                    "estimated"
                } else {
                    "reported"
                },
            ])
            .inc_by(tokens);
        TOKEN_USAGE
            .with_label_values(&[upstream, kind])
            .observe(tokens as f64);
    }
    DURATION
        .with_label_values(&[upstream])
        .observe(seconds(record.micros.total));
    record.micros.first_token.into_iter().for_each(|micros| {
        FIRST_TOKEN
            .with_label_values(&[upstream])
            .observe(seconds(micros))
    });
}

pub fn blame(fault: Fault) {
    FAULTS.with_label_values(&[fault.as_str()]).inc();
}

/// How many calls of each tool ended in each status, on this replica.
pub fn tool_calls() -> BTreeMap<String, BTreeMap<String, u64>> {
    let mut calls = BTreeMap::<_, BTreeMap<_, _>>::new();
    let families = prometheus::gather();
    let family = families
        .iter()
        .find(|family| family.name() == "signalbox_tool_calls_total");
    for series in family.into_iter().flat_map(|family| family.get_metric()) {
        let label = |name| {
            series
                .get_label()
                .iter()
                .find(|it| it.name() == name)
                .map_or_default(|it| it.value())
                .to_owned()
        };
        calls
            .entry(label("tool"))
            .or_default()
            .insert(label("status"), series.get_counter().get_value() as u64);
    }
    calls
}

/// Every metric of the process, in Prometheus's text format.
pub fn exposition(sidecar: &Sidecar) -> String {
    // Two scrapes at once would see each other's gauges half filled.
    static SCRAPE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _alone = SCRAPE.lock();
    // An alert on a counter's increase misses its first, unless the counter was seen at zero.
    [&RECORDS_LOST, &DECISIONS_UNLOGGED]
        .into_iter()
        .for_each(|counter| counter.inc_by(0));
    Fault::ALL
        .into_iter()
        .for_each(|fault| FAULTS.with_label_values(&[fault.as_str()]).inc_by(0));
    BUNDLE.reset();
    BUNDLE
        .with_label_values(&[&sidecar.current().bundle.id])
        .set(1);
    PROXY_WORKERS.reset();
    for ((proxy, bundle), workers) in sidecar.proxies.census() {
        PROXY_WORKERS
            .with_label_values(&[&proxy, &bundle])
            .set(workers as i64);
    }
    prometheus::TextEncoder::new()
        .encode_to_string(&prometheus::gather())
        .unwrap_or_default()
}
