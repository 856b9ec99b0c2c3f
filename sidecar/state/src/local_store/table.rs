//! Expiring rows within a memory budget for each family of keys.
//!
//! A cache crate would not do: it may evict any row, and an evicted idempotency key is a duplicated
//! write.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::time::Instant;

use crate::error::Error;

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
    pub evictable: bool,
}

pub(super) struct Table<T> {
    families: HashMap<String, Family<T>>,
    budget: usize,
}

/// Keys, with the first to expire in front.
type ExpiryQueue = BTreeSet<(Instant, Arc<str>)>;

struct Family<T> {
    rows: HashMap<Arc<str>, Row<T>>,
    /// The keys of the rows that must be kept.
    pinned: ExpiryQueue,
    /// The keys of the other rows.
    evictable: ExpiryQueue,
    used: usize,
}

fn family_of(key: &str) -> &str {
    key.split_once(':').map_or_default(|(family, _)| family)
}

fn row_size(key: &str, size: usize) -> usize {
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
        self.family(key).insert(key, row);
        Ok(())
    }

    /// Clears away what it may until a row of `size` fits under `key`.
    pub fn make_room(&mut self, key: &str, size: usize, now: Instant) -> Result<(), Error> {
        let budget = self.budget;
        let family = self.family(key);
        for _ in 0..SWEPT_PER_WRITE {
            family.remove_expired(now);
        }
        while family.used_without(key) + row_size(key, size) > budget {
            if !family.remove_expired(now) && !family.evict() {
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
            pinned: ExpiryQueue::new(),
            evictable: ExpiryQueue::new(),
            used: 0,
        }
    }

    fn used_without(&self, key: &str) -> usize {
        self.used
            - self
                .rows
                .get(key)
                .map_or_default(|row| row_size(key, row.size))
    }

    fn queue_of(&mut self, row: &Row<T>) -> &mut ExpiryQueue {
        if row.evictable {
            &mut self.evictable
        } else {
            &mut self.pinned
        }
    }

    fn insert(&mut self, key: &str, row: Row<T>) {
        self.remove(key);
        let key: Arc<str> = key.into();
        self.used += row_size(&key, row.size);
        self.queue_of(&row).insert((row.expires, key.clone()));
        self.rows.insert(key, row);
    }

    fn remove(&mut self, key: &str) -> Option<T> {
        let (key, row) = self.rows.remove_entry(key)?;
        self.used -= row_size(&key, row.size);
        self.queue_of(&row).remove(&(row.expires, key));
        Some(row.value)
    }

    /// Removes one row that has expired, and says whether there was any.
    fn remove_expired(&mut self, now: Instant) -> bool {
        let mut fronts = self
            .pinned
            .first()
            .into_iter()
            .chain(self.evictable.first());
        let Some((_, key)) = fronts.find(|(expires, _)| *expires <= now).cloned() else {
            return false;
        };
        self.remove(&key);
        true
    }

    /// Removes the evictable row that is nearest to expiry, and says whether there was any.
    fn evict(&mut self) -> bool {
        let Some((_, key)) = self.evictable.first().cloned() else {
            return false;
        };
        self.remove(&key);
        true
    }
}
