//! The handle, which checks sizes and decides what happens while Redis is down.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::config::{LimitsWhenDown, StateConfig};
use crate::error::{Error, MAX_VALUE_BYTES};
use crate::local_store::LocalStore;
use crate::redis_store::{PAUSE_AFTER_FAILURE, RedisStore};
use crate::store::{Admission, Condition, Entry, Limit, MAX_FIELDS, NewValue, OverLimit, Store};

/// A handle on the state. Clones are cheap and see the same state.
#[derive(Clone)]
pub struct State {
    store: Arc<dyn Store>,
    /// Takes over while Redis is down. There is none when `store` is itself in process.
    fallback: Option<Arc<LocalStore>>,
    limits_when_down: LimitsWhenDown,
    /// Whether values and maps use the fallback.
    values_fall_back: bool,
}

impl Default for State {
    /// State in this process, with the default budget.
    fn default() -> Self {
        Self::in_process(&StateConfig::default())
    }
}

impl State {
    /// Opens the configured state. Redis is connected on first use, so a replica starts while it is
    /// down.
    pub fn new(config: &StateConfig) -> Result<Self, Error> {
        let Some(url) = &config.redis else {
            return Ok(Self::in_process(config));
        };
        Ok(Self {
            store: Arc::new(RedisStore::new(url, config)?),
            fallback: Some(Arc::new(LocalStore::new(config.memory_mb))),
            limits_when_down: config.limits_when_down,
            values_fall_back: false,
        })
    }

    fn in_process(config: &StateConfig) -> Self {
        Self {
            store: Arc::new(LocalStore::new(config.memory_mb)),
            fallback: None,
            limits_when_down: config.limits_when_down,
            values_fall_back: false,
        }
    }

    /// A handle that carries on in this process while Redis is down. For state on which replicas
    /// may disagree for a while, such as breakers and caches.
    pub fn or_local(&self) -> Self {
        Self {
            values_fall_back: true,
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
        let may_fall_back = self.limits_when_down == LimitsWhenDown::PerReplica;
        let result = self
            .run(may_fall_back, |store| {
                store.count(limits, cost, OverLimit::Refuse)
            })
            .await;
        result.unwrap_or_else(|error| {
            tracing::debug!(%error, "refusing, since the limit cannot be checked");
            Admission::Refused {
                retry_after: PAUSE_AFTER_FAILURE,
            }
        })
    }

    /// Counts `cost` against a window whatever its limit: for usage that is known only afterwards.
    pub async fn charge(&self, key: &str, window: Duration, cost: u64) {
        let limits = [Limit {
            key,
            limit: 0,
            window,
        }];
        let result = self
            .run(true, |store| store.count(&limits, cost, OverLimit::Count))
            .await;
        if let Err(error) = result {
            tracing::warn!(%error, "usage went uncounted");
        }
    }

    /// The value under `key`.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, Error> {
        Ok(self.entry(key).await?.map(|entry| entry.value))
    }

    /// The value under `key`, with the time that it has left.
    pub async fn entry(&self, key: &str) -> Result<Option<Entry>, Error> {
        self.run(self.values_fall_back, |store| store.get(key))
            .await
    }

    /// Stores a value that can be made again. A full family drops such values, those nearest to
    /// expiry first.
    pub async fn set(&self, key: &str, value: &[u8], ttl: Duration) -> Result<(), Error> {
        let new = checked_value(value, ttl)?;
        self.write(key, Condition::Always, Some(new)).await?;
        Ok(())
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
        let new = checked_value(value, ttl)?;
        self.write(key, Condition::Equals(expected), Some(new))
            .await
    }

    /// Removes a value.
    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.write(key, Condition::Always, None).await?;
        Ok(())
    }

    /// Removes a value if it is still `expected`, and says whether it did.
    pub async fn delete_if(&self, key: &str, expected: &[u8]) -> Result<bool, Error> {
        self.write(key, Condition::Equals(Some(expected)), None)
            .await
    }

    async fn write(
        &self,
        key: &str,
        condition: Condition<'_>,
        new: Option<NewValue<'_>>,
    ) -> Result<bool, Error> {
        self.run(self.values_fall_back, |store| {
            store.write(key, condition, new)
        })
        .await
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
        let new = checked_value(value, ttl)?;
        let max_fields = max_fields.min(MAX_FIELDS);
        self.run(self.values_fall_back, |store| {
            store.set_field(key, field, new, max_fields)
        })
        .await
    }

    /// Removes one field of a map.
    pub async fn delete_field(&self, key: &str, field: &str) -> Result<(), Error> {
        self.run(self.values_fall_back, |store| {
            store.delete_field(key, field)
        })
        .await
    }

    /// The live fields of a map, sorted by name.
    pub async fn fields(&self, key: &str) -> Result<Vec<(String, Bytes)>, Error> {
        self.run(self.values_fall_back, |store| store.fields(key))
            .await
    }

    /// Runs `operation` on the store. If Redis is down and `may_fall_back`, runs it in process.
    async fn run<'a, T, F>(
        &'a self,
        may_fall_back: bool,
        operation: impl Fn(&'a dyn Store) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let result = operation(self.store.as_ref()).await;
        match (&result, &self.fallback) {
            (Err(Error::Unavailable(_)), Some(fallback)) if may_fall_back => {
                operation(fallback.as_ref()).await
            }
            _ => result,
        }
    }
}

fn checked_value(bytes: &[u8], ttl: Duration) -> Result<NewValue<'_>, Error> {
    if bytes.len() > MAX_VALUE_BYTES {
        return Err(Error::TooLarge(bytes.len()));
    }
    Ok(NewValue { bytes, ttl })
}
