//! What a back end must do. Each operation is atomic.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

/// The largest value that can be stored.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// The most fields that a map can hold.
pub const MAX_FIELDS: usize = 10_000;
/// Longer lifetimes and windows are cut to this, so that no clock can overflow.
const MAX_LIFETIME: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
/// Costs that fall in the same 64th of a window expire together, with the last of them. That bounds
/// a window's memory, and errs only towards refusing.
pub(crate) const SLOTS: u32 = 64;

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The `state:` section cannot be used.
    #[error("state: {0}")]
    Config(String),
    /// Redis did not answer. A write may still have been applied.
    #[error("Redis is unavailable: {0}")]
    Unavailable(String),
    /// The key's family holds only values that must be kept, and has no room for another.
    #[error("the in-process state is full; raise state.memory_mb or set state.redis")]
    Full,
    /// The value is over [`MAX_VALUE_BYTES`].
    #[error("a value of {0} bytes is over the limit of {MAX_VALUE_BYTES}")]
    TooLarge(usize),
}

/// At most `limit` in any `window`.
#[derive(Debug, Clone, Copy)]
pub struct Limit<'a> {
    /// What is counted. A key is always used with the same window.
    pub key: &'a str,
    /// The most that one window may hold.
    pub limit: u64,
    /// The window's length.
    pub window: Duration,
}

/// A sliding window's verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Admission {
    /// The cost was counted.
    Admitted,
    /// Nothing was counted. A full window refuses even a cost of zero.
    Refused {
        /// When there will be room; a whole window for a cost that can never fit.
        retry_after: Duration,
    },
}

/// A stored value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The value.
    pub value: Bytes,
    /// The time that it has left, by the store's clock.
    pub ttl: Duration,
}

#[derive(Clone, Copy)]
pub(crate) enum Condition<'a> {
    Always,
    Holds(Option<&'a [u8]>),
}

#[async_trait]
pub(crate) trait Store: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Error>;
    /// Stores `new`, or deletes when there is none, and says whether the condition held.
    async fn write(
        &self,
        key: &str,
        when: Condition<'_>,
        new: Option<(&[u8], Duration)>,
    ) -> Result<bool, Error>;
    async fn count(
        &self,
        limits: &[Limit<'_>],
        cost: u64,
        enforce: bool,
    ) -> Result<Admission, Error>;
    async fn set_field(
        &self,
        key: &str,
        field: &str,
        value: &[u8],
        ttl: Duration,
        max: usize,
    ) -> Result<bool, Error>;
    async fn delete_field(&self, key: &str, field: &str) -> Result<(), Error>;
    async fn fields(&self, key: &str) -> Result<Vec<(String, Bytes)>, Error>;
}

pub(crate) fn check_size(value: &[u8]) -> Result<(), Error> {
    if value.len() > MAX_VALUE_BYTES {
        Err(Error::TooLarge(value.len()))
    } else {
        Ok(())
    }
}

/// A lifetime that both back ends can represent.
pub(crate) fn bounded(lifetime: Duration) -> Duration {
    lifetime.clamp(Duration::from_millis(1), MAX_LIFETIME)
}
