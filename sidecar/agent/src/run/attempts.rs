//! Decides which upstream is asked next, after an outage, a failed check or an invalid call.

use tracing::debug;

use super::job::Job;
use super::stop::Stop;
use crate::checks::CheckFailure;
use crate::metrics;

/// How often a model is told of an unknown tool or of bad arguments.
const MAX_REPAIRS: u32 = 3;

/// Where the next turn goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UpstreamChoice {
    /// The upstream at this position.
    Fixed(usize),
    /// An agent with the route's capability, chosen afresh for each turn.
    Pool,
}

pub struct Attempts {
    choice: UpstreamChoice,
    /// What was wrong with the last answer.
    advice: Option<String>,
    failed_checks: u32,
    /// The turns that held an invalid call.
    repairs: u32,
    has_fallen_back: bool,
}

impl Attempts {
    /// Starts at `upstream`, or without one at the pool.
    pub fn new(upstream: Option<usize>) -> Self {
        Self {
            choice: upstream.map_or(UpstreamChoice::Pool, UpstreamChoice::Fixed),
            advice: None,
            failed_checks: 0,
            repairs: 0,
            has_fallen_back: false,
        }
    }

    pub fn choice(&self) -> UpstreamChoice {
        self.choice
    }

    pub fn advice(&self) -> Option<&str> {
        self.advice.as_deref()
    }

    pub fn has_fallen_back(&self) -> bool {
        self.has_fallen_back
    }

    /// Allows another try: first at the same upstream, then once at the route's stronger one.
    pub fn retry_failed_check(&mut self, job: &Job, failure: CheckFailure) -> Result<(), Stop> {
        let route = &job.route;
        let CheckFailure { check, advice } = failure;
        debug!(route = route.name, check, "an answer failed a check");
        metrics::CHECKS_FAILED
            .with_label_values(&[route.name.as_str(), check])
            .inc();
        self.failed_checks += 1;
        self.advice = Some(advice);
        if self.failed_checks <= route.retries {
            return Ok(());
        }
        if let Some(stronger) = route.escalation_upstream
            && self.failed_checks == route.retries + 1
            && job.may_use(stronger)
        {
            self.choice = UpstreamChoice::Fixed(stronger);
            return Ok(());
        }
        Err(Stop::GaveUp(format!(
            "the model's answer failed the check `{check}`"
        )))
    }

    pub fn record_repair(&mut self) {
        self.repairs += 1;
    }

    pub fn is_out_of_repairs(&self) -> bool {
        self.repairs > MAX_REPAIRS
    }

    pub fn reset_repairs(&mut self) {
        self.repairs = 0;
    }

    /// Moves to the route's fallback upstream. Returns false if there is none left to move to.
    pub fn fall_back(&mut self, job: &Job) -> bool {
        let Some(fallback) = job.route.fallback_upstream else {
            return false;
        };
        if self.has_fallen_back || !job.may_use(fallback) {
            return false;
        }
        debug!(route = job.route.name, "moving to the fallback upstream");
        self.choice = UpstreamChoice::Fixed(fallback);
        self.has_fallen_back = true;
        true
    }
}
