//! Decides whether, and when, a failed attempt is made again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::failure::{Failure, Reach};

/// The first pause is from half of this to all of it, and each later one is twice as long.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// An attempt with less time than this would only turn a clear failure into a timeout.
const MIN_ATTEMPT: Duration = Duration::from_millis(20);

pub(super) struct Retry {
    pub retries: u32,
    pub idempotent: bool,
    pub deadline: Instant,
}

impl Retry {
    /// The last attempt's result, and the number of attempts before it.
    pub async fn run<T, F>(&self, mut attempt: impl FnMut() -> F) -> (Result<T, Failure>, u32)
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (mut retried, mut was_sent) = (0, false);
        loop {
            let failure = match attempt().await {
                Ok(reply) => return (Ok(reply), retried),
                Err(failure) => failure,
            };
            was_sent |= failure.reach == Reach::Unknown;
            match self.pause_after(&failure, retried) {
                Some(pause) => sleep(pause).await,
                None if was_sent => {
                    return (
                        Err(Failure {
                            reach: Reach::Unknown,
                            ..failure
                        }),
                        retried,
                    );
                }
                None => return (Err(failure), retried),
            }
            retried += 1;
        }
    }

    fn pause_after(&self, failure: &Failure, retried: u32) -> Option<Duration> {
        let is_safe = self.idempotent || failure.reach == Reach::NotSent;
        if !(is_safe && failure.transient && retried < self.retries) {
            return None;
        }
        let backoff = (FIRST_BACKOFF * (1 << retried))
            .min(MAX_BACKOFF)
            .mul_f64(0.5 + fastrand::f64() / 2.0);
        let pause = backoff.max(failure.retry_after.unwrap_or_default());
        (Instant::now() + pause + MIN_ATTEMPT < self.deadline).then_some(pause)
    }
}

#[cfg(test)]
mod tests;
