//! What the in-process state does when a family of keys is full.

use std::assert_matches;
use std::time::Duration;

use signalbox_state::{Error, State, StateConfig};
use tokio::time::sleep;

use crate::{MINUTE, MOMENT};

/// Three values of this size fit into a family, and four do not.
const LARGE: usize = 300_000;

fn state_of_one_mib() -> State {
    let config = StateConfig {
        memory_mb: 1,
        ..StateConfig::default()
    };
    State::new(&config).unwrap()
}

async fn claim(state: &State, key: &str) -> Result<bool, Error> {
    state.set_if_absent(key, &vec![0; LARGE], MINUTE).await
}

async fn set_field(state: &State, field: &str, bytes: usize, ttl: Duration) -> Result<bool, Error> {
    let value = vec![0; bytes];
    state.set_field("m:k", field, &value, ttl, 10).await
}

#[tokio::test(start_paused = true)]
async fn a_full_family_drops_cached_values_and_never_a_claim() {
    let state = state_of_one_mib();
    for key in ["claim:0", "claim:1", "claim:2"] {
        assert!(claim(&state, key).await.unwrap());
    }
    let value = vec![0; LARGE];
    for n in 0..10 {
        let key = format!("cache:{n}");
        state.set(&key, &value, MINUTE * (n + 1)).await.unwrap();
    }
    assert_matches!(claim(&state, "claim:3").await, Err(Error::Full));
    assert!(state.get("claim:0").await.unwrap().is_some());
    assert!(state.get("cache:0").await.unwrap().is_none());
    assert!(state.get("cache:9").await.unwrap().is_some());

    sleep(MINUTE).await;
    assert!(claim(&state, "claim:3").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_full_map_keeps_its_fields_and_reuses_the_room_of_those_that_go() {
    let state = state_of_one_mib();
    for (field, ttl) in [("a", MOMENT), ("b", MINUTE), ("c", MINUTE), ("c", MINUTE)] {
        assert!(set_field(&state, field, LARGE, ttl).await.unwrap());
    }
    let added = set_field(&state, "d", LARGE, MINUTE).await;
    assert_matches!(added, Err(Error::Full));
    let grown = set_field(&state, "c", 2 * LARGE, MINUTE).await;
    assert_matches!(grown, Err(Error::Full));
    let fields = state.fields("m:k").await.unwrap();
    let sizes: Vec<usize> = fields.iter().map(|(_, value)| value.len()).collect();
    assert_eq!(sizes, [LARGE; 3]);

    sleep(MOMENT).await;
    state.delete_field("m:k", "b").await.unwrap();
    assert!(set_field(&state, "d", 2 * LARGE, MINUTE).await.unwrap());
}
