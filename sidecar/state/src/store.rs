//! What a back end must do. Each operation is atomic.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::Error;

/// The most fields that a map can hold.
pub const MAX_FIELDS: usize = 10_000;
/// Longer lifetimes and windows are cut to this, so that no clock can overflow.
const MAX_LIFETIME: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
/// Costs that fall in the same 64th of a window expire together, with the last of them. That bounds
/// a window's memory, and errs only towards refusing.
pub(crate) const SLOTS_PER_WINDOW: u32 = 64;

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

/// Whether a cost fitted into a sliding window.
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

/// When a write takes place.
#[derive(Clone, Copy)]
pub(crate) enum Condition<'a> {
    Always,
    /// If the present value is this one, where `None` stands for no value.
    Equals(Option<&'a [u8]>),
}

/// A value to store.
#[derive(Clone, Copy)]
pub(crate) struct NewValue<'a> {
    pub bytes: &'a [u8],
    pub ttl: Duration,
}

/// Whether a cost that does not fit is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OverLimit {
    Refuse,
    Count,
}

#[async_trait]
pub(crate) trait Store: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Error>;

    /// Stores `new`, or deletes when there is none, and says whether the condition held.
    async fn write(
        &self,
        key: &str,
        condition: Condition<'_>,
        new: Option<NewValue<'_>>,
    ) -> Result<bool, Error>;

    /// Counts `cost` against all of the windows or none.
    async fn count(
        &self,
        limits: &[Limit<'_>],
        cost: u64,
        over_limit: OverLimit,
    ) -> Result<Admission, Error>;

    /// Sets a field unless it would be one more than `max_fields`, and says whether it did.
    async fn set_field(
        &self,
        key: &str,
        field: &str,
        new: NewValue<'_>,
        max_fields: usize,
    ) -> Result<bool, Error>;

    async fn delete_field(&self, key: &str, field: &str) -> Result<(), Error>;

    /// The live fields of a map, sorted by name.
    async fn fields(&self, key: &str) -> Result<Vec<(String, Bytes)>, Error>;
}

/// A lifetime that both back ends can represent.
pub(crate) fn clamp_lifetime(lifetime: Duration) -> Duration {
    lifetime.clamp(Duration::from_millis(1), MAX_LIFETIME)
}
