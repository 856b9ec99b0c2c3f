//! What happens while Redis is down.

use std::assert_matches;
use std::time::Duration;

use signalbox_state::{Admission, Error, LimitsWhenDown, State, StateConfig};
use tokio::time::sleep;

use crate::MINUTE;
use crate::redis::Redis;

#[tokio::test]
async fn while_redis_is_down_claims_fail_and_limits_hold_until_it_returns() {
    let mut redis = Redis::start();
    let state = State::new(&redis.config()).unwrap();
    let strict = State::new(&StateConfig {
        limits_when_down: LimitsWhenDown::Refuse,
        ..redis.config()
    })
    .unwrap();
    state.set("c:k", b"1", MINUTE).await.unwrap();
    redis.stop();

    assert_matches!(
        state.set_if_absent("k:1", b"", MINUTE).await,
        Err(Error::Unavailable(_))
    );
    assert_eq!(state.admit("q:k", 1, MINUTE, 1).await, Admission::Admitted);
    assert_ne!(state.admit("q:k", 1, MINUTE, 1).await, Admission::Admitted);
    assert_ne!(strict.admit("q:k", 1, MINUTE, 1).await, Admission::Admitted);
    state.or_local().set("c:k", b"2", MINUTE).await.unwrap();
    assert_eq!(state.or_local().get("c:k").await.unwrap().unwrap(), "2");

    redis.restart();
    sleep(Duration::from_secs(1)).await;
    assert!(state.set_if_absent("k:1", b"", MINUTE).await.unwrap());
}

#[tokio::test]
async fn a_server_that_never_answers_counts_as_down() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let redis = Some(format!("redis://{}", silent.local_addr().unwrap()));
    let state = State::new(&StateConfig {
        redis,
        timeout_ms: 20,
        ..StateConfig::default()
    })
    .unwrap();
    assert_eq!(
        state.get("c:k").await.unwrap_err().to_string(),
        "Redis is unavailable: no answer in 20 ms"
    );
}
