//! Readiness, and the overview that the console shows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use prometheus::proto::Metric;
use serde_json::{Value, json};

use super::bundles;
use super::extract::{Json, OperationsExtension, SidecarState};
use crate::generation::Generation;
use crate::sidecar::Sidecar;

/// The tool executor's counter.
const TOOL_CALLS_METRIC: &str = "signalbox_tool_calls_total";

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new().route("/v1/status", get(status))
}

/// The port opens only once the config and its knowledge are loaded.
pub async fn readiness(Extension(operations): OperationsExtension) -> (StatusCode, &'static str) {
    if operations.is_draining.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn status(
    State(sidecar): SidecarState,
    Extension(operations): OperationsExtension,
) -> Json<Value> {
    let generation = sidecar.current();
    let policy = &generation.bundle.policy;
    let proxies = describe_proxies(&sidecar);
    let tools = describe_tools(&sidecar).await;
    let tenants: Vec<_> = policy.tenants.iter().flat_map(BTreeMap::keys).collect();
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "mode": policy.mode,
        "bundles": bundles::describe(&sidecar, &operations.rollout),
        "proxies": proxies,
        "tenants": tenants,
        "knowledge": describe_knowledge(&generation),
        "tools": tools,
    }))
}

fn describe_proxies(sidecar: &Sidecar) -> Vec<Value> {
    let mut proxies = Vec::new();
    for (group, workers) in sidecar.proxies.worker_counts() {
        proxies.push(json!({"proxy": group.proxy, "bundle": group.bundle, "workers": workers}));
    }
    proxies
}

fn describe_knowledge(generation: &Generation) -> Vec<Value> {
    let mut bases = Vec::new();
    for (name, base) in &generation.knowledge {
        bases.push(json!({
            "name": name,
            "version": base.current().version(),
            "build_error": base.build_error(),
        }));
    }
    bases
}

async fn describe_tools(sidecar: &Sidecar) -> Vec<Value> {
    let registry = sidecar.executor.registry();
    let out_of_service = HashSet::<_>::from_iter(sidecar.executor.out_of_service().await);
    let mut calls = tool_call_counts();
    let mut tools = Vec::new();
    for name in registry.names() {
        tools.push(json!({
            "name": name,
            "in_service": !out_of_service.contains(name),
            "calls": calls.remove(name).unwrap_or_default(),
        }));
    }
    tools
}

/// How many calls of each tool ended in each status, on this replica.
fn tool_call_counts() -> BTreeMap<String, BTreeMap<String, u64>> {
    let mut counts = BTreeMap::<_, BTreeMap<_, _>>::new();
    let families = prometheus::gather();
    let Some(family) = families
        .iter()
        .find(|family| family.name() == TOOL_CALLS_METRIC)
    else {
        return counts;
    };
    for series in family.get_metric() {
        let count = series.get_counter().get_value() as u64;
        let by_status = counts.entry(label(series, "tool")).or_default();
        by_status.insert(label(series, "status"), count);
    }
    counts
}

fn label(series: &Metric, name: &str) -> String {
    let pair = series.get_label().iter().find(|pair| pair.name() == name);
    pair.map_or_default(|pair| pair.value().to_owned())
}
