//! Metrics in Prometheus's default registry, each labelled with its knowledge base.

use std::sync::LazyLock;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts};

use crate::watch::bases_in_charge;

fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric's name and labels are valid");
    prometheus::register(Box::new(metric.clone())).expect("each metric is registered once");
    metric
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("signalbox_knowledge")
}

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    registered(IntCounterVec::new(options(name, help), labels))
}

fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    IntGaugeVec::new(options(name, help), labels).expect("the metric's name and labels are valid")
}

pub static SEARCH_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![
        0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0,
    ];
    let options = HistogramOpts::from(options(
        "search_seconds",
        "Time to search, with the query's embedding",
    ));
    registered(HistogramVec::new(options.buckets(buckets), &["knowledge"]))
});
pub static UNANSWERED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "unanswered_total",
        "Queries for which no passage was relevant",
        &["knowledge"],
    )
});
pub static RERANK_DEADLINES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "rerank_deadlines_total",
        "Rerankings that their deadline cut short",
        &["knowledge"],
    )
});
pub static BUILDS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "builds_total",
        "Builds that were built, rejected or failed",
        &["knowledge", "outcome"],
    )
});
pub static EMBEDDED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "embedded_chunks_total",
        "Chunks that this process embedded",
        &["knowledge"],
    )
});
pub static FEEDBACK: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "feedback_total",
        "Feedback on answers",
        &["knowledge", "verdict"],
    )
});
pub static SERVING: LazyLock<Serving> =
    LazyLock::new(|| registered(Ok(Serving(Serving::gauges()))));

/// Gauges that are read from the watched bases at each scrape, so that none outlives its version or
/// its base.
#[derive(Clone)]
pub struct Serving([IntGaugeVec; 3]);

impl Serving {
    fn gauges() -> [IntGaugeVec; 3] {
        [
            gauge(
                "version_info",
                "The version that serves",
                &["knowledge", "version"],
            ),
            gauge(
                "chunks",
                "Chunks in the version that serves",
                &["knowledge"],
            ),
            gauge(
                "stale",
                "1 while the last build failed or was rejected",
                &["knowledge"],
            ),
        ]
    }
}

impl Collector for Serving {
    fn desc(&self) -> Vec<&Desc> {
        self.0.iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let [version, chunks, stale] = Self::gauges();
        for base in bases_in_charge() {
            let (name, current) = (base.library.name(), base.current());
            version.with_label_values(&[name, current.version()]).set(1);
            chunks
                .with_label_values(&[name])
                .set(current.summary().chunks as i64);
            stale
                .with_label_values(&[name])
                .set(base.build_error().is_some().into());
        }
        [version, chunks, stale]
            .iter()
            .flat_map(Collector::collect)
            .collect()
    }
}
