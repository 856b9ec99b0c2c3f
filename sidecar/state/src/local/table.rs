//! Expiring rows within a memory budget for each family of keys.
//!
//! A cache crate would not do: it may evict any row, and an evicted idempotency key is a duplicated
//! write.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tokio::time::Instant;

use crate::store::Error;

/// What one row costs beyond its key and value.
const ROW_OVERHEAD: usize = 192;
/// Each write clears away this many expired rows: more than it adds, and too few to hold the lock
/// for long.
const SWEPT_PER_WRITE: usize = 4;

pub(super) struct Row<T> {
    pub value: T,
    pub size: usize,
    pub expires: Instant,
    /// Whether the row may be dropped early to make room.
    pub droppable: bool,
}

pub(super) struct Table<T> {
    families: HashMap<String, Family<T>>,
    budget: usize,
}

struct Family<T> {
    rows: HashMap<Arc<str>, Row<T>>,
    /// Keys by expiry: the rows that must be kept, then the droppable ones.
    queues: [BTreeSet<(Instant, Arc<str>)>; 2],
    used: usize,
}

fn family_of(key: &str) -> &str {
    key.split_once(':').map_or_default(|(family, _)| family)
}

fn weight(key: &str, size: usize) -> usize {
    key.len() + size + ROW_OVERHEAD
}

impl<T> Table<T> {
    pub fn new(budget: usize) -> Self {
        Self {
            families: HashMap::new(),
            budget,
        }
    }

    pub fn get(&self, key: &str, now: Instant) -> Option<&Row<T>> {
        self.families
            .get(family_of(key))?
            .rows
            .get(key)
            .filter(|row| row.expires > now)
    }

    /// Gives back the row's value, even if it has expired.
    pub fn remove(&mut self, key: &str) -> Option<T> {
        self.families.get_mut(family_of(key))?.remove(key)
    }

    /// Stores the row, or leaves the present one in place if there is no room.
    pub fn put(&mut self, key: &str, row: Row<T>, now: Instant) -> Result<(), Error> {
        self.make_room(key, row.size, now)?;
        let family = self.family(key);
        family.remove(key);
        let key: Arc<str> = key.into();
        family.used += weight(&key, row.size);
        family.queues[usize::from(row.droppable)].insert((row.expires, key.clone()));
        family.rows.insert(key, row);
        Ok(())
    }

    /// Clears away what it may until a row of `size` fits under `key`.
    pub fn make_room(&mut self, key: &str, size: usize, now: Instant) -> Result<(), Error> {
        let (budget, family) = (self.budget, self.family(key));
        for _ in 0..SWEPT_PER_WRITE {
            family.remove_expired(now);
        }
        while family.used_without(key) + weight(key, size) > budget {
            if !family.remove_expired(now) && !family.remove_droppable() {
                return Err(Error::Full);
            }
        }
        Ok(())
    }

    fn family(&mut self, key: &str) -> &mut Family<T> {
        self.families
            .entry(family_of(key).to_owned())
            .or_insert_with(Family::new)
    }
}

impl<T> Family<T> {
    fn new() -> Self {
        Self {
            rows: HashMap::new(),
            queues: Default::default(),
            used: 0,
        }
    }

    fn used_without(&self, key: &str) -> usize {
        self.used - self.rows.get(key).map_or(0, |row| weight(key, row.size))
    }

    fn remove(&mut self, key: &str) -> Option<T> {
        let (key, row) = self.rows.remove_entry(key)?;
        self.used -= weight(&key, row.size);
        self.queues[usize::from(row.droppable)].remove(&(row.expires, key));
        Some(row.value)
    }

    fn remove_expired(&mut self, now: Instant) -> bool {
        let expired = self
            .queues
            .iter()
            .filter_map(BTreeSet::first)
            .find(|(expires, _)| *expires <= now)
            .cloned();
        expired.map(|(_, key)| self.remove(&key)).is_some()
    }

    fn remove_droppable(&mut self) -> bool {
        let [_, droppable] = &self.queues;
        droppable
            .first()
            .cloned()
            .map(|(_, key)| self.remove(&key))
            .is_some()
    }
}
