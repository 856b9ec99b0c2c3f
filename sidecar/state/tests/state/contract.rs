//! What both back ends must do alike.

use std::assert_matches;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use signalbox_state::{Admission, Error, Limit, MAX_VALUE_BYTES, State};
use tokio::time::sleep;

use crate::{MINUTE, MOMENT};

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
                let redis = crate::redis::Redis::start();
                let a = super::State::new(&redis.config()).unwrap();
                let b = super::State::new(&redis.config()).unwrap();
                super::$name(a, b).await;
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
    let replicas = [&a, &b].into_iter().cycle().take(300);
    let attempts = replicas.map(|state| state.admit("quota:acme", 100, MINUTE, 1));
    let mut admissions = join_all(attempts).await;
    admissions.retain(|admission| *admission == Admission::Admitted);
    assert_eq!(admissions.len(), 100);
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
    let replicas = [&a, &b].into_iter().cycle().take(20);
    let claims = replicas.map(|state| state.set_if_absent("k:1", b"", MINUTE));
    let outcomes = try_join_all(claims).await.unwrap();
    assert_eq!(outcomes.into_iter().filter(|&won| won).count(), 1);

    assert!(!swap(&a, "k:1", b"other", b"x").await);
    assert!(!swap(&a, "k:absent", b"", b"x").await);
    assert!(swap(&a, "k:1", b"", b"second").await);
    assert!(!b.delete_if("k:1", b"").await.unwrap());
    assert!(b.delete_if("k:1", b"second").await.unwrap());
    assert_eq!(a.get("k:1").await.unwrap(), None);
}

async fn swap(state: &State, key: &str, expected: &[u8], value: &[u8]) -> bool {
    let swapped = state.compare_and_swap(key, Some(expected), value, MINUTE);
    swapped.await.unwrap()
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
