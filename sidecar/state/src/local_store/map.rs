//! A map whose fields expire one by one. `redis_store/map.lua` is the same on Redis's clock.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use tokio::time::Instant;

/// What one field costs beyond its name and value.
const FIELD_OVERHEAD: usize = 96;

#[derive(Default)]
pub(super) struct Map {
    fields: BTreeMap<String, Field>,
    by_expiry: BTreeSet<(Instant, String)>,
    size: usize,
}

struct Field {
    value: Bytes,
    expires: Instant,
}

fn field_size(name: &str, value: &[u8]) -> usize {
    name.len() + value.len() + FIELD_OVERHEAD
}

impl Map {
    /// Whether `name` is there already, or there are fewer than `max` others.
    pub fn has_room_for(&self, name: &str, max: usize) -> bool {
        self.fields.len() < max || self.fields.contains_key(name)
    }

    pub fn set(&mut self, name: &str, value: &[u8], expires: Instant) {
        self.remove(name);
        self.size += field_size(name, value);
        let field = Field {
            value: Bytes::copy_from_slice(value),
            expires,
        };
        self.fields.insert(name.to_owned(), field);
        self.by_expiry.insert((expires, name.to_owned()));
    }

    pub fn remove(&mut self, name: &str) {
        if let Some((name, field)) = self.fields.remove_entry(name) {
            self.size -= field_size(&name, &field.value);
            self.by_expiry.remove(&(field.expires, name));
        }
    }

    pub fn remove_expired(&mut self, now: Instant) {
        while let Some((expires, name)) = self.by_expiry.first()
            && *expires <= now
        {
            let name = name.clone();
            self.remove(&name);
        }
    }

    /// The fields that have not expired, sorted by name.
    pub fn live(&self, now: Instant) -> Vec<(String, Bytes)> {
        self.fields
            .iter()
            .filter(|(_, field)| field.expires > now)
            .map(|(name, field)| (name.clone(), field.value.clone()))
            .collect()
    }

    /// When the last field expires, if there is any.
    pub fn expires(&self) -> Option<Instant> {
        self.by_expiry.last().map(|(expires, _)| *expires)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The size that it would have with `name` set to `value`.
    pub fn size_with(&self, name: &str, value: &[u8]) -> usize {
        let replaced = self
            .fields
            .get(name)
            .map_or_default(|old| field_size(name, &old.value));
        self.size + field_size(name, value) - replaced
    }
}
