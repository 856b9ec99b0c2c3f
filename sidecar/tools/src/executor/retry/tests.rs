use super::*;
use crate::adapter::http::status_failure;
use crate::status::Status;

/// When each attempt was made, in milliseconds, if every one fails like this.
async fn attempts(idempotent: bool, timeout_s: u64, failure: Failure) -> Vec<u128> {
    let start = Instant::now();
    let retry = Retry {
        max_retries: 3,
        idempotent,
        deadline: start + Duration::from_secs(timeout_s),
    };
    let mut times = Vec::new();
    let attempt = || {
        times.push(start.elapsed().as_millis());
        std::future::ready(Err::<(), _>(failure.clone()))
    };
    let retries = retry.run(attempt).await.retries;
    assert_eq!(retries as usize + 1, times.len());
    times
}

#[tokio::test(start_paused = true)]
async fn pauses_double_and_are_jittered() {
    fastrand::seed(7);
    let first = attempts(true, 30, status_failure(503, None)).await;
    let second = attempts(true, 30, status_failure(503, None)).await;
    assert_eq!(first.len(), 4);
    for ([earlier, later], most) in first.array_windows().zip([100, 200, 400]) {
        assert!(
            (most / 2..=most + 1).contains(&(later - earlier)),
            "{first:?}"
        );
    }
    assert_ne!(first, second);
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_but_never_past_the_deadline() {
    assert_eq!(
        attempts(true, 5, status_failure(429, Some("2"))).await,
        [0, 2000, 4000]
    );
    assert_eq!(
        attempts(true, 5, status_failure(503, Some("60"))).await,
        [0]
    );
    assert_eq!(
        attempts(
            true,
            5,
            status_failure(503, Some("Fri, 31 Dec 2100 23:59:59 GMT"))
        )
        .await,
        [0]
    );
    assert_eq!(
        attempts(true, 5, status_failure(503, Some("soon")))
            .await
            .len(),
        4
    );
}

#[tokio::test(start_paused = true)]
async fn a_4xx_is_not_retried() {
    for code in [400, 401, 403, 404, 408, 409, 422, 429] {
        assert_eq!(
            attempts(true, 30, status_failure(code, None)).await,
            [0],
            "HTTP {code}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_retried_only_if_it_never_left() {
    for failure in [
        status_failure(500, None),
        status_failure(503, Some("1")),
        status_failure(429, Some("1")),
        Failure::connection_lost(),
    ] {
        assert_eq!(attempts(false, 30, failure).await, [0]);
    }
    let unsent = Failure::not_sent(Status::Unavailable, "").transient();
    assert_eq!(attempts(false, 30, unsent).await.len(), 4);
}
