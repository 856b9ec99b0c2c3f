//! The in-process back end. It reads Tokio's clock, so tests can run it on paused time.

mod table;
mod window;

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::{
    table::{Row, Table},
    window::Window,
};
use crate::store::{Admission, Condition, Entry, Error, Limit, Store, bounded};

type Fields = BTreeMap<String, (Bytes, Instant)>;

/// What one field of a map costs beyond its name and value.
const FIELD_OVERHEAD: usize = 96;

pub(crate) struct Local {
    values: Mutex<Table<Bytes>>,
    windows: Mutex<Table<Window>>,
    maps: Mutex<Table<Fields>>,
}

impl Local {
    pub(crate) fn new(memory_mb: usize) -> Self {
        let budget = memory_mb.saturating_mul(1 << 20);
        Self { values: Table::new(budget).into(), windows: Table::new(budget).into(), maps: Table::new(budget).into() }
    }
}

#[async_trait]
impl Store for Local {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Error> {
        let now = Instant::now();
        Ok(self.values.lock().get(key, now).map(|row| Entry { value: row.value.clone(), ttl: row.expires - now }))
    }

    async fn write(&self, key: &str, when: Condition<'_>, new: Option<(&[u8], Duration)>) -> Result<bool, Error> {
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
                values.put(key, Row { value, size, expires: now + bounded(ttl), droppable }, now)?;
            }
            None => values.remove(key),
        }
        Ok(true)
    }

    async fn count(&self, limits: &[Limit<'_>], cost: u64, enforce: bool) -> Result<Admission, Error> {
        let mut windows = self.windows.lock();
        let now = Instant::now();
        let read = |limit: &Limit<'_>| windows.get(limit.key, now).map(|row| row.value.live(now)).unwrap_or_default();
        let current: Vec<Window> = limits.iter().map(read).collect();
        let waits = current.iter().zip(limits).filter_map(|(window, limit)| window.wait(limit, cost, now));
        if enforce && let Some(retry_after) = waits.max() {
            return Ok(Admission::Refused { retry_after });
        }
        for (mut window, limit) in current.into_iter().zip(limits) {
            let length = bounded(limit.window);
            window.add(cost, length, now);
            let row = Row { size: window.size(), value: window, expires: now + length, droppable: false };
            windows.put(limit.key, row, now)?;
        }
        Ok(Admission::Admitted)
    }

    async fn set_field(&self, key: &str, field: &str, value: &[u8], ttl: Duration, max: usize) -> Result<bool, Error> {
        let now = Instant::now();
        let mut maps = self.maps.lock();
        let mut fields = live_fields(&maps, key, now);
        if fields.len() >= max && !fields.contains_key(field) {
            return Ok(false);
        }
        fields.insert(field.to_owned(), (Bytes::copy_from_slice(value), now + bounded(ttl)));
        put_fields(&mut maps, key, fields, now).map(|()| true)
    }

    async fn delete_field(&self, key: &str, field: &str) -> Result<(), Error> {
        let now = Instant::now();
        let mut maps = self.maps.lock();
        let mut fields = live_fields(&maps, key, now);
        fields.remove(field);
        put_fields(&mut maps, key, fields, now)
    }

    async fn fields(&self, key: &str) -> Result<Vec<(String, Bytes)>, Error> {
        let fields = live_fields(&self.maps.lock(), key, Instant::now());
        Ok(fields.into_iter().map(|(name, (value, _))| (name, value)).collect())
    }
}

fn live_fields(maps: &Table<Fields>, key: &str, now: Instant) -> Fields {
    let mut fields = maps.get(key, now).map(|row| row.value.clone()).unwrap_or_default();
    fields.retain(|_, (_, expires)| *expires > now);
    fields
}

fn put_fields(maps: &mut Table<Fields>, key: &str, fields: Fields, now: Instant) -> Result<(), Error> {
    let Some(expires) = fields.values().map(|(_, expires)| *expires).max() else {
        maps.remove(key);
        return Ok(());
    };
    let size = fields.iter().map(|(name, (value, _))| name.len() + value.len() + FIELD_OVERHEAD).sum();
    maps.put(key, Row { value: fields, size, expires, droppable: false }, now)
}
