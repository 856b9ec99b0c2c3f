//! Decides whether, and when, a failed attempt is made again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::failure::{Delivery, Failure};

/// The first pause is from half of this to all of it, and each later one is twice as long.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// An attempt with less time than this would only turn a clear failure into a timeout.
const MIN_ATTEMPT: Duration = Duration::from_millis(20);

pub(super) struct Retry {
    pub max_retries: u32,
    pub idempotent: bool,
    pub deadline: Instant,
}

pub(super) struct Attempts<T> {
    /// The last attempt's result.
    pub result: Result<T, Failure>,
    /// The number of attempts before it.
    pub retries: u32,
}

impl Retry {
    pub async fn run<T, F>(&self, mut attempt: impl FnMut() -> F) -> Attempts<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut retries = 0;
        let mut may_have_taken_effect = false;
        let result = loop {
            let mut failure = match attempt().await {
                Ok(reply) => break Ok(reply),
                Err(failure) => failure,
            };
            may_have_taken_effect |= failure.delivery == Delivery::Unknown;
            let Some(pause) = self.pause_after(&failure, retries) else {
                if may_have_taken_effect {
                    failure.delivery = Delivery::Unknown;
                }
                break Err(failure);
            };
            tracing::debug!(status = %failure.status, ?pause, "retrying a tool");
            sleep(pause).await;
            retries += 1;
        };
        Attempts { result, retries }
    }

    /// How long to wait before the next attempt, if there is to be one.
    fn pause_after(&self, failure: &Failure, retries: u32) -> Option<Duration> {
        let is_safe = self.idempotent || failure.delivery == Delivery::NotSent;
        if !is_safe || !failure.transient || retries >= self.max_retries {
            return None;
        }
        let ceiling = (FIRST_BACKOFF * (1 << retries)).min(MAX_BACKOFF);
        let backoff = ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        let pause = backoff.max(failure.retry_after.unwrap_or_default());
        (Instant::now() + pause + MIN_ATTEMPT < self.deadline).then_some(pause)
    }
}

#[cfg(test)]
mod tests;
