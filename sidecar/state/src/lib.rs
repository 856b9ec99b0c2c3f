//! State that replicas can share, in process or in Redis.
//!
//! [`State`] holds three kinds of thing, each of which expires: values, sliding windows and small
//! maps.
//!
//! A key is written `family:rest`, where the family is a constant such as `tool-cache`. In process,
//! each family has its own memory budget, so that a busy cache cannot crowd out an idempotency key.
//!
//! While Redis is down, limits follow [`LimitsWhenDown`] and all else fails at once with
//! [`Error::Unavailable`], so that each user decides what is safe. [`State::or_local`] gives a
//! handle that carries on in process instead.

mod config;
mod local;
mod shared;
mod store;

use std::{sync::Arc, time::Duration};

pub use bytes::Bytes;

pub use crate::{
    config::{LimitsWhenDown, StateConfig},
    store::{Admission, Entry, Error, Limit, MAX_FIELDS, MAX_VALUE_BYTES},
};
use crate::{
    local::Local,
    shared::Shared,
    store::{Condition, Store},
};

/// A handle on the state. Clones are cheap and see the same state.
#[derive(Clone)]
pub struct State {
    store: Arc<dyn Store>,
    /// Stands in while Redis is down. There is none when `store` is itself in process.
    stand_in: Option<Arc<Local>>,
    limits_when_down: LimitsWhenDown,
    carries_on_locally: bool,
}

/// Runs one operation on the store, and again on the stand-in if Redis is down and that is
/// `$allowed`.
macro_rules! or_stand_in {
    ($state:ident, $allowed:expr, $operation:ident($($argument:expr),*)) => {
        match ($state.store.$operation($($argument),*).await, &$state.stand_in) {
            (Err(Error::Unavailable(_)), Some(local)) if $allowed => local.$operation($($argument),*).await,
            (result, _) => result,
        }
    };
}

impl Default for State {
    /// State in this process, with the default budget.
    fn default() -> Self {
        let config = StateConfig::default();
        Self::over(Arc::new(Local::new(config.memory_mb)), None, &config)
    }
}

impl State {
    /// Opens the configured state. Redis is connected on first use, so a replica starts while it is
    /// down.
    pub fn new(config: &StateConfig) -> Result<Self, Error> {
        let local = Arc::new(Local::new(config.memory_mb));
        Ok(match &config.redis {
            Some(url) => Self::over(Arc::new(Shared::new(url, config)?), Some(local), config),
            None => Self::over(local, None, config),
        })
    }

    fn over(store: Arc<dyn Store>, stand_in: Option<Arc<Local>>, config: &StateConfig) -> Self {
        Self {
            store,
            stand_in,
            limits_when_down: config.limits_when_down,
            carries_on_locally: false,
        }
    }

    /// A handle that carries on in this process while Redis is down. For state on which replicas
    /// may disagree for a while, such as breakers and caches.
    pub fn or_local(&self) -> Self {
        Self {
            carries_on_locally: true,
            ..self.clone()
        }
    }

    /// Counts `cost` against a sliding window, unless that would take it past `limit`.
    pub async fn admit(&self, key: &str, limit: u64, window: Duration, cost: u64) -> Admission {
        self.admit_all(&[Limit { key, limit, window }], cost).await
    }

    /// Counts `cost` against all of the windows or none, so that a refusal by one uses up nothing
    /// of the others.
    pub async fn admit_all(&self, limits: &[Limit<'_>], cost: u64) -> Admission {
        let alone = self.limits_when_down == LimitsWhenDown::PerReplica;
        or_stand_in!(self, alone, count(limits, cost, true)).unwrap_or(Admission::Refused {
            retry_after: shared::PAUSE_AFTER_FAILURE,
        })
    }

    /// Counts `cost` against a window whatever its limit: for usage that is known only afterwards.
    pub async fn charge(&self, key: &str, window: Duration, cost: u64) {
        let limits = [Limit {
            key,
            limit: 0,
            window,
        }];
        if let Err(error) = or_stand_in!(self, true, count(&limits, cost, false)) {
            tracing::warn!(%error, "usage went uncounted");
        }
    }

    /// The value under `key`.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, Error> {
        Ok(self.entry(key).await?.map(|entry| entry.value))
    }

    /// The value under `key`, with the time that it has left.
    pub async fn entry(&self, key: &str) -> Result<Option<Entry>, Error> {
        or_stand_in!(self, self.carries_on_locally, get(key))
    }

    /// Stores a value that can be made again. A full family drops such values, those nearest to
    /// expiry first.
    pub async fn set(&self, key: &str, value: &[u8], ttl: Duration) -> Result<(), Error> {
        self.write(key, Condition::Always, Some((value, ttl)))
            .await
            .map(drop)
    }

    /// Stores a value unless there is one, and says whether it did. The value is never dropped
    /// early.
    pub async fn set_if_absent(
        &self,
        key: &str,
        value: &[u8],
        ttl: Duration,
    ) -> Result<bool, Error> {
        self.compare_and_swap(key, None, value, ttl).await
    }

    /// Stores a value if the present one is `expected`, and says whether it did. The value is never
    /// dropped early: a full family refuses with [`Error::Full`].
    pub async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<&[u8]>,
        value: &[u8],
        ttl: Duration,
    ) -> Result<bool, Error> {
        self.write(key, Condition::Holds(expected), Some((value, ttl)))
            .await
    }

    /// Removes a value.
    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.write(key, Condition::Always, None).await.map(drop)
    }

    /// Removes a value if it is still `expected`, and says whether it did.
    pub async fn delete_if(&self, key: &str, expected: &[u8]) -> Result<bool, Error> {
        self.write(key, Condition::Holds(Some(expected)), None)
            .await
    }

    async fn write(
        &self,
        key: &str,
        when: Condition<'_>,
        new: Option<(&[u8], Duration)>,
    ) -> Result<bool, Error> {
        new.map_or(Ok(()), |(value, _)| store::check_size(value))?;
        or_stand_in!(self, self.carries_on_locally, write(key, when, new))
    }

    /// Sets or renews one field of a map, and says whether it did. A new field is refused once the
    /// map has `max_fields` (at most [`MAX_FIELDS`]), which makes a map a set of leases with a cap.
    pub async fn set_field(
        &self,
        key: &str,
        field: &str,
        value: &[u8],
        ttl: Duration,
        max_fields: usize,
    ) -> Result<bool, Error> {
        store::check_size(value)?;
        or_stand_in!(
            self,
            self.carries_on_locally,
            set_field(key, field, value, ttl, max_fields.min(MAX_FIELDS))
        )
    }

    /// Removes one field of a map.
    pub async fn delete_field(&self, key: &str, field: &str) -> Result<(), Error> {
        or_stand_in!(self, self.carries_on_locally, delete_field(key, field))
    }

    /// The live fields of a map, sorted by name.
    pub async fn fields(&self, key: &str) -> Result<Vec<(String, Bytes)>, Error> {
        or_stand_in!(self, self.carries_on_locally, fields(key))
    }
}
