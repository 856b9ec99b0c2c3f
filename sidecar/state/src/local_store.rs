//! The in-process back end. It reads Tokio's clock, so tests can run it on paused time.

mod map;
mod table;
mod window;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::map::Map;
use self::table::{Row, Table};
use self::window::Window;
use crate::error::Error;
use crate::store::{
    Admission, Condition, Entry, Limit, NewValue, OverLimit, Store, clamp_lifetime,
};

const MIB: usize = 1 << 20;

pub(crate) struct LocalStore {
    values: Mutex<Table<Bytes>>,
    windows: Mutex<Table<Window>>,
    maps: Mutex<Table<Map>>,
}

impl LocalStore {
    pub(crate) fn new(memory_mb: usize) -> Self {
        let budget = memory_mb.saturating_mul(MIB);
        Self {
            values: Mutex::new(Table::new(budget)),
            windows: Mutex::new(Table::new(budget)),
            maps: Mutex::new(Table::new(budget)),
        }
    }

    /// Takes a map out of its table, and puts it back edited. An `edit` that makes it larger must
    /// first make room.
    fn edit_map<T>(
        &self,
        key: &str,
        edit: impl FnOnce(&mut Map, &mut Table<Map>, Instant) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut table = self.maps.lock();
        let now = Instant::now();
        let mut map = table.remove(key).unwrap_or_default();
        map.remove_expired(now);
        let edited = edit(&mut map, &mut table, now);
        if let Some(expires) = map.expires() {
            let row = Row {
                size: map.size(),
                value: map,
                expires,
                evictable: false,
            };
            table.put(key, row, now)?;
        }
        edited
    }
}

#[async_trait]
impl Store for LocalStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Error> {
        let now = Instant::now();
        let values = self.values.lock();
        Ok(values.get(key, now).map(|row| Entry {
            value: row.value.clone(),
            ttl: row.expires - now,
        }))
    }

    async fn write(
        &self,
        key: &str,
        condition: Condition<'_>,
        new: Option<NewValue<'_>>,
    ) -> Result<bool, Error> {
        let now = Instant::now();
        let mut values = self.values.lock();
        if let Condition::Equals(expected) = condition
            && values.get(key, now).map(|row| &row.value[..]) != expected
        {
            return Ok(false);
        }
        let Some(new) = new else {
            values.remove(key);
            return Ok(true);
        };
        let row = Row {
            value: Bytes::copy_from_slice(new.bytes),
            size: new.bytes.len(),
            expires: now + clamp_lifetime(new.ttl),
            // A conditional write is a claim, which must last until it expires.
            evictable: matches!(condition, Condition::Always),
        };
        values.put(key, row, now)?;
        Ok(true)
    }

    async fn count(
        &self,
        limits: &[Limit<'_>],
        cost: u64,
        over_limit: OverLimit,
    ) -> Result<Admission, Error> {
        let mut windows = self.windows.lock();
        let now = Instant::now();
        let mut current = Vec::with_capacity(limits.len());
        let mut longest_wait = None;
        for limit in limits {
            let window = windows
                .get(limit.key, now)
                .map_or_default(|row| row.value.live(now));
            longest_wait = longest_wait.max(window.wait(limit, cost, now));
            current.push(window);
        }
        if over_limit == OverLimit::Refuse
            && let Some(retry_after) = longest_wait
        {
            return Ok(Admission::Refused { retry_after });
        }
        for (mut window, limit) in current.into_iter().zip(limits) {
            let length = clamp_lifetime(limit.window);
            window.add(cost, length, now);
            let row = Row {
                size: window.size(),
                value: window,
                expires: now + length,
                evictable: false,
            };
            windows.put(limit.key, row, now)?;
        }
        Ok(Admission::Admitted)
    }

    async fn set_field(
        &self,
        key: &str,
        field: &str,
        new: NewValue<'_>,
        max_fields: usize,
    ) -> Result<bool, Error> {
        self.edit_map(key, |map, table, now| {
            if !map.has_room_for(field, max_fields) {
                return Ok(false);
            }
            table.make_room(key, map.size_with(field, new.bytes), now)?;
            map.set(field, new.bytes, now + clamp_lifetime(new.ttl));
            Ok(true)
        })
    }

    async fn delete_field(&self, key: &str, field: &str) -> Result<(), Error> {
        self.edit_map(key, |map, _, _| {
            map.remove(field);
            Ok(())
        })
    }

    async fn fields(&self, key: &str) -> Result<Vec<(String, Bytes)>, Error> {
        let now = Instant::now();
        let maps = self.maps.lock();
        Ok(maps.get(key, now).map_or_default(|row| row.value.live(now)))
    }
}
