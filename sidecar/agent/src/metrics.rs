//! Metrics, in the default registry. Every label is a configured name or a fixed word.

use std::sync::LazyLock;

use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, register_histogram_vec, register_int_counter_vec,
    register_int_gauge,
};

const VALID: &str = "a unique, valid name";

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register_int_counter_vec!(name, help, labels).expect(VALID)
}

pub static LOOPS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "signalbox_loops_total",
        "Tool loops, by how they ended.",
        &["route", "outcome"],
    )
});
pub static TURNS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "signalbox_loop_turns_total",
        "The loop's calls of a model, by how they ended.",
        &["upstream", "outcome"],
    )
});
pub static CHECKS_FAILED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "signalbox_answer_checks_failed_total",
        "Answers that were held back.",
        &["route", "check"],
    )
});
pub static SHED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "signalbox_agent_shed_total",
        "Requests that got no agent in time.",
        &["capability", "priority"],
    )
});
pub static WAIT: LazyLock<HistogramVec> = LazyLock::new(|| {
    let (name, help) = (
        "signalbox_agent_wait_seconds",
        "How long requests that got an agent waited for it.",
    );
    let buckets = vec![0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
    register_histogram_vec!(name, help, &["capability", "priority"], buckets).expect(VALID)
});
static RUNNING: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("signalbox_loops_running", "Tool loops that have not ended.").expect(VALID)
});

/// Counts one loop for as long as it lives.
pub struct Running(());

impl Running {
    pub fn start() -> Self {
        RUNNING.inc();
        Self(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.dec();
    }
}
