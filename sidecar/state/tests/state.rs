//! One contract, run on paused time in process and against a real `redis-server`.

use std::assert_matches;
use std::{
    os::unix::net::UnixStream,
    process::{Child, Command, Stdio},
    time::Duration,
};

use futures::future::join_all;
use signalbox_state::{
    Admission, Error, Limit, LimitsWhenDown, MAX_VALUE_BYTES, State, StateConfig,
};
use tempfile::TempDir;
use tokio::time::sleep;

const MINUTE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(50);

struct Redis {
    folder: TempDir,
    server: Child,
}

impl Redis {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            server: Self::spawn(&folder),
            folder,
        }
    }

    fn spawn(folder: &TempDir) -> Child {
        let socket = folder.path().join("redis.sock");
        let mut command = Command::new("redis-server");
        command
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .stdout(Stdio::null());
        let server = command.spawn().expect("redis-server must be on PATH");
        let listening = (0..1000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            UnixStream::connect(&socket).is_ok()
        });
        assert!(listening, "redis-server did not start");
        server
    }

    fn config(&self) -> StateConfig {
        let url = format!(
            "redis+unix://{}",
            self.folder.path().join("redis.sock").display()
        );
        StateConfig {
            redis: Some(url),
            timeout_ms: 10_000,
            ..StateConfig::default()
        }
    }

    fn stop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Runs each function with two handles: clones in process, and separate replicas over Redis.
macro_rules! on_both_back_ends {
    ($($name:ident),* $(,)?) => {
        mod in_process {
            $(#[tokio::test(start_paused = true)]
            async fn $name() {
                let state = super::State::default();
                super::$name(state.clone(), state).await;
            })*
        }
        mod in_redis {
            $(#[tokio::test]
            async fn $name() {
                let redis = super::Redis::start();
                let replica = || super::State::new(&redis.config()).unwrap();
                super::$name(replica(), replica()).await;
            })*
        }
    };
}

on_both_back_ends!(
    a_limit_of_100_admits_exactly_100,
    a_window_slides_and_says_when_to_retry,
    a_charge_counts_past_the_limit,
    a_refusal_by_one_window_uses_up_nothing_of_another,
    values_expire_and_are_bounded,
    only_one_writer_wins,
    fields_expire_one_by_one_under_a_cap,
    extreme_numbers_are_safe,
);

async fn a_limit_of_100_admits_exactly_100(a: State, b: State) {
    let verdicts =
        join_all((0..300).map(|i| [&a, &b][i % 2].admit("quota:acme", 100, MINUTE, 1))).await;
    assert_eq!(
        verdicts
            .iter()
            .filter(|verdict| **verdict == Admission::Admitted)
            .count(),
        100
    );
    assert_eq!(
        a.admit("quota:globex", 100, MINUTE, 1).await,
        Admission::Admitted
    );
}

async fn a_window_slides_and_says_when_to_retry(a: State, b: State) {
    let window = Duration::from_secs(3);
    assert_eq!(a.admit("w:k", 10, window, 6).await, Admission::Admitted);
    sleep(window / 2).await;
    assert_eq!(b.admit("w:k", 10, window, 4).await, Admission::Admitted);
    let Admission::Refused { retry_after } = a.admit("w:k", 10, window, 5).await else {
        panic!("over the limit")
    };
    assert!(retry_after <= window / 2, "{retry_after:?}");
    sleep(retry_after).await;
    assert_eq!(a.admit("w:k", 10, window, 6).await, Admission::Admitted);
    assert_ne!(
        a.admit("w:k", 10, window, 1).await,
        Admission::Admitted,
        "the second cost still counts"
    );
}

async fn a_charge_counts_past_the_limit(a: State, b: State) {
    a.charge("tokens:acme", MINUTE, 500).await;
    assert_ne!(
        b.admit("tokens:acme", 500, MINUTE, 0).await,
        Admission::Admitted
    );
    assert_eq!(
        b.admit("tokens:acme", 501, MINUTE, 0).await,
        Admission::Admitted
    );
    assert_eq!(
        b.admit("tokens:new", 5, MINUTE, 6).await,
        Admission::Refused {
            retry_after: MINUTE
        }
    );
}

async fn a_refusal_by_one_window_uses_up_nothing_of_another(a: State, b: State) {
    let limits = [
        Limit {
            key: "q:wide",
            limit: 2,
            window: MINUTE,
        },
        Limit {
            key: "q:tight",
            limit: 1,
            window: MINUTE,
        },
    ];
    assert_eq!(a.admit_all(&limits, 1).await, Admission::Admitted);
    assert_ne!(a.admit_all(&limits, 1).await, Admission::Admitted);
    assert_eq!(b.admit_all(&limits[..1], 1).await, Admission::Admitted);
}

async fn values_expire_and_are_bounded(a: State, b: State) {
    a.set("c:short", b"1", MOMENT).await.unwrap();
    a.set("c:long", b"\xff\0", MINUTE).await.unwrap();
    sleep(2 * MOMENT).await;
    assert_eq!(b.get("c:short").await.unwrap(), None);
    let entry = b.entry("c:long").await.unwrap().unwrap();
    assert_eq!(entry.value, &b"\xff\0"[..]);
    assert!(entry.ttl < MINUTE && entry.ttl > MINUTE / 2);
    b.delete("c:long").await.unwrap();
    assert_eq!(a.get("c:long").await.unwrap(), None);
    assert_matches!(
        a.set("c:big", &vec![0; MAX_VALUE_BYTES + 1], MINUTE).await,
        Err(Error::TooLarge(_))
    );
}

async fn only_one_writer_wins(a: State, b: State) {
    let claims = join_all((0..20).map(|i| [&a, &b][i % 2].set_if_absent("k:1", b"", MINUTE))).await;
    assert_eq!(
        claims
            .into_iter()
            .filter(|won| *won.as_ref().unwrap())
            .count(),
        1
    );
    assert!(
        !a.compare_and_swap("k:1", Some(b"other"), b"x", MINUTE)
            .await
            .unwrap()
    );
    assert!(
        !a.compare_and_swap("k:absent", Some(b""), b"x", MINUTE)
            .await
            .unwrap()
    );
    assert!(
        a.compare_and_swap("k:1", Some(b""), b"second", MINUTE)
            .await
            .unwrap()
    );
    assert!(!b.delete_if("k:1", b"").await.unwrap());
    assert!(b.delete_if("k:1", b"second").await.unwrap());
    assert_eq!(a.get("k:1").await.unwrap(), None);
}

async fn fields_expire_one_by_one_under_a_cap(a: State, b: State) {
    assert!(a.set_field("leases:x", "b", b"1", MINUTE, 2).await.unwrap());
    assert!(b.set_field("leases:x", "c", b"2", MINUTE, 2).await.unwrap());
    assert!(!a.set_field("leases:x", "a", b"3", MINUTE, 2).await.unwrap());
    assert!(
        a.set_field("leases:x", "c", b"2", MOMENT, 2).await.unwrap(),
        "a full map still renews"
    );
    sleep(2 * MOMENT).await;
    assert!(a.set_field("leases:x", "a", b"3", MINUTE, 2).await.unwrap());
    assert_eq!(
        b.fields("leases:x").await.unwrap(),
        [("a".into(), "3".into()), ("b".into(), "1".into())]
    );
    b.delete_field("leases:x", "a").await.unwrap();
    assert_eq!(
        a.fields("leases:x").await.unwrap(),
        [("b".into(), "1".into())]
    );
}

async fn extreme_numbers_are_safe(a: State, _: State) {
    a.set("c:forever", b"1", Duration::MAX).await.unwrap();
    a.set("c:never", b"1", Duration::ZERO).await.unwrap();
    a.charge("w:huge", Duration::MAX, u64::MAX).await;
    a.charge("w:huge", Duration::MAX, u64::MAX).await;
    assert_ne!(
        a.admit("w:huge", 10, Duration::MAX, 1).await,
        Admission::Admitted
    );
    assert!(a.get("c:forever").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_full_family_drops_cached_values_and_never_a_claim() {
    let state = State::new(&StateConfig {
        memory_mb: 1,
        ..StateConfig::default()
    })
    .unwrap();
    let value = vec![0; 300_000];
    for i in 0..3 {
        assert!(
            state
                .set_if_absent(&format!("claim:{i}"), &value, MINUTE)
                .await
                .unwrap()
        );
    }
    for i in 0..10 {
        state
            .set(&format!("cache:{i}"), &value, MINUTE * (i + 1))
            .await
            .unwrap();
    }
    assert_matches!(
        state.set_if_absent("claim:3", &value, MINUTE).await,
        Err(Error::Full)
    );
    assert!(state.get("claim:0").await.unwrap().is_some());
    assert!(state.get("cache:0").await.unwrap().is_none());
    assert!(state.get("cache:9").await.unwrap().is_some());
    sleep(MINUTE).await;
    assert!(
        state
            .set_if_absent("claim:3", &value, MINUTE)
            .await
            .unwrap()
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_map_keeps_its_fields_and_reuses_the_room_of_those_that_go() {
    let state = State::new(&StateConfig {
        memory_mb: 1,
        ..StateConfig::default()
    })
    .unwrap();
    let set = async |field, bytes, ttl| {
        state
            .set_field("m:k", field, &vec![0; bytes], ttl, 10)
            .await
    };
    for (field, ttl) in [("a", MOMENT), ("b", MINUTE), ("c", MINUTE), ("c", MINUTE)] {
        assert!(set(field, 300_000, ttl).await.unwrap());
    }
    assert_matches!(set("d", 300_000, MINUTE).await, Err(Error::Full));
    assert_matches!(set("c", 600_000, MINUTE).await, Err(Error::Full));
    let fields = state.fields("m:k").await.unwrap();
    assert_eq!(
        fields
            .iter()
            .map(|(_, value)| value.len())
            .collect::<Vec<_>>(),
        [300_000; 3]
    );
    sleep(MOMENT).await;
    state.delete_field("m:k", "b").await.unwrap();
    assert!(set("d", 600_000, MINUTE).await.unwrap());
}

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

    redis.server = Redis::spawn(&redis.folder);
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
