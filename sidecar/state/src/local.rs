//! The in-process back end. It reads Tokio's clock, so tests can run it on paused time.

mod map;
mod table;
mod window;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::{
    map::Map,
    table::{Row, Table},
    window::Window,
};
use crate::store::{Admission, Condition, Entry, Error, Limit, Store, bounded};

pub(crate) struct Local {
    values: Mutex<Table<Bytes>>,
    windows: Mutex<Table<Window>>,
    maps: Mutex<Table<Map>>,
}

impl Local {
    pub(crate) fn new(memory_mb: usize) -> Self {
        let budget = memory_mb.saturating_mul(1 << 20);
        Self {
            values: Table::new(budget).into(),
            windows: Table::new(budget).into(),
            maps: Table::new(budget).into(),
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
            table.put(
                key,
                Row {
                    size: map.size(),
                    value: map,
                    expires,
                    droppable: false,
                },
                now,
            )?;
        }
        edited
    }
}

#[async_trait]
impl Store for Local {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Error> {
        let now = Instant::now();
        Ok(self.values.lock().get(key, now).map(|row| Entry {
            value: row.value.clone(),
            ttl: row.expires - now,
        }))
    }

    async fn write(
        &self,
        key: &str,
        when: Condition<'_>,
        new: Option<(&[u8], Duration)>,
    ) -> Result<bool, Error> {
        let now = Instant::now();
        let mut values = self.values.lock();
        if let Condition::Holds(expected) = when
            && values.get(key, now).map(|row| &row.value[..]) != expected
        {
            return Ok(false);
        }
        match new {
            Some((value, ttl)) => {
                let droppable = matches!(when, Condition::Always);
                let (size, value) = (value.len(), Bytes::copy_from_slice(value));
                values.put(
                    key,
                    Row {
                        value,
                        size,
                        expires: now + bounded(ttl),
                        droppable,
                    },
                    now,
                )?;
            }
            None => drop(values.remove(key)),
        }
        Ok(true)
    }

    async fn count(
        &self,
        limits: &[Limit<'_>],
        cost: u64,
        enforce: bool,
    ) -> Result<Admission, Error> {
        let mut windows = self.windows.lock();
        let now = Instant::now();
        let read = |limit: &Limit<'_>| {
            windows
                .get(limit.key, now)
                .map(|row| row.value.live(now))
                .unwrap_or_default()
        };
        let current: Vec<Window> = limits.iter().map(read).collect();
        let waits = current
            .iter()
            .zip(limits)
            .filter_map(|(window, limit)| window.wait(limit, cost, now));
        if enforce && let Some(retry_after) = waits.max() {
            return Ok(Admission::Refused { retry_after });
        }
        for (mut window, limit) in current.into_iter().zip(limits) {
            let length = bounded(limit.window);
            window.add(cost, length, now);
            let row = Row {
                size: window.size(),
                value: window,
                expires: now + length,
                droppable: false,
            };
            windows.put(limit.key, row, now)?;
        }
        Ok(Admission::Admitted)
    }

    async fn set_field(
        &self,
        key: &str,
        field: &str,
        value: &[u8],
        ttl: Duration,
        max: usize,
    ) -> Result<bool, Error> {
        self.edit_map(key, |map, table, now| {
            if !map.admits(field, max) {
                return Ok(false);
            }
            table.make_room(key, map.size_with(field, value), now)?;
            map.set(field, value, now + bounded(ttl));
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
        Ok(self
            .maps
            .lock()
            .get(key, now)
            .map(|row| row.value.live(now))
            .unwrap_or_default())
    }
}
