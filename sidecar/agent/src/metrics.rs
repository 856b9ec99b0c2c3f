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

static LOOPS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "signalbox_loops_total",
        "Tool loops, by how they ended.",
        &["route", "outcome"],
    )
});

static RUNNING_LOOPS: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("signalbox_loops_running", "Tool loops that have not ended.").expect(VALID)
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
    register_histogram_vec!(
        "signalbox_agent_wait_seconds",
        "How long requests that got an agent waited for it.",
        &["capability", "priority"],
        vec![0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0]
    )
    .expect(VALID)
});

/// How a loop ended.
#[derive(Debug, Clone, Copy)]
pub enum LoopOutcome {
    Cached,
    Answered,
    /// The client was given calls to answer.
    Paused,
    /// The client was given the route's fallback reply.
    Fallback,
    Failed,
}

pub fn count_loop(route: &str, outcome: LoopOutcome) {
    let outcome = match outcome {
        LoopOutcome::Cached => "cached",
        LoopOutcome::Answered => "answered",
        LoopOutcome::Paused => "paused",
        LoopOutcome::Fallback => "fallback",
        LoopOutcome::Failed => "failed",
    };
    LOOPS.with_label_values(&[route, outcome]).inc();
}

/// Counts one loop for as long as it lives.
pub struct RunningLoop(());

impl RunningLoop {
    pub fn start() -> Self {
        RUNNING_LOOPS.inc();
        Self(())
    }
}

impl Drop for RunningLoop {
    fn drop(&mut self) {
        RUNNING_LOOPS.dec();
    }
}
