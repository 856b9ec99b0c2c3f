//! Metrics in Prometheus's default registry, each labelled with its knowledge base.

use std::sync::LazyLock;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts};

const SEARCH_BUCKETS: [f64; 10] = [
    0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0,
];
const VALID: &str = "the metric's name and labels are valid";

pub static SEARCH_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let options = options(
        "search_seconds",
        "Time to search, with the query's embedding",
    );
    let options = HistogramOpts::from(options).buckets(SEARCH_BUCKETS.to_vec());
    register(HistogramVec::new(options, &["knowledge"]).expect(VALID))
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
pub static EMBEDDED_CHUNKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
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
static BUILDS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "builds_total",
        "Builds that were built, rejected or failed",
        &["knowledge", "outcome"],
    )
});

pub fn count_build(knowledge: &str, outcome: &str) {
    BUILDS.with_label_values(&[knowledge, outcome]).inc();
}

/// What the gauges show of one knowledge base.
pub struct ServingStatus {
    pub knowledge: String,
    pub version: String,
    pub chunks: usize,
    pub is_stale: bool,
}

/// Registers gauges that call `read` at each scrape, so that none outlives its version or its
/// knowledge base. Call it once.
pub fn register_serving_gauges(read: fn() -> Vec<ServingStatus>) {
    register(ServingCollector {
        descriptions: ServingGauges::new(),
        read,
    });
}

#[derive(Clone)]
struct ServingCollector {
    /// These are never set. Each scrape fills gauges of its own.
    descriptions: ServingGauges,
    read: fn() -> Vec<ServingStatus>,
}

impl Collector for ServingCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let gauges = ServingGauges::new();
        for status in (self.read)() {
            gauges.set(&status);
        }
        gauges.iter().flat_map(Collector::collect).collect()
    }
}

#[derive(Clone)]
struct ServingGauges {
    version: IntGaugeVec,
    chunks: IntGaugeVec,
    stale: IntGaugeVec,
}

impl ServingGauges {
    fn new() -> Self {
        Self {
            version: gauge(
                "version_info",
                "The version that serves",
                &["knowledge", "version"],
            ),
            chunks: gauge(
                "chunks",
                "Chunks in the version that serves",
                &["knowledge"],
            ),
            stale: gauge(
                "stale",
                "1 while the last build failed or was rejected",
                &["knowledge"],
            ),
        }
    }

    fn set(&self, status: &ServingStatus) {
        let name = &status.knowledge;
        self.version
            .with_label_values(&[name, &status.version])
            .set(1);
        self.chunks
            .with_label_values(&[name])
            .set(status.chunks as i64);
        self.stale
            .with_label_values(&[name])
            .set(status.is_stale.into());
    }

    fn iter(&self) -> impl Iterator<Item = &IntGaugeVec> {
        [&self.version, &self.chunks, &self.stale].into_iter()
    }
}

fn register<M: Collector + Clone + 'static>(metric: M) -> M {
    prometheus::register(Box::new(metric.clone())).expect("each metric is registered once");
    metric
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("signalbox_knowledge")
}

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(options(name, help), labels).expect(VALID))
}

fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    IntGaugeVec::new(options(name, help), labels).expect(VALID)
}
