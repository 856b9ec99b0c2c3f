//! A map whose fields expire one by one. `shared/map.lua` is the same on Redis's clock.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use tokio::time::Instant;

/// What one field costs beyond its name and value.
const FIELD_OVERHEAD: usize = 96;

#[derive(Default)]
pub(super) struct Map {
    fields: BTreeMap<String, (Bytes, Instant)>,
    by_expiry: BTreeSet<(Instant, String)>,
    size: usize,
}

fn weight(name: &str, value: &[u8]) -> usize {
    name.len() + value.len() + FIELD_OVERHEAD
}

impl Map {
    /// Whether `name` is there already, or there are fewer than `max` others.
    pub fn admits(&self, name: &str, max: usize) -> bool {
        self.fields.len() < max || self.fields.contains_key(name)
    }

    pub fn set(&mut self, name: &str, value: &[u8], expires: Instant) {
        self.remove(name);
        self.size += weight(name, value);
        self.fields
            .insert(name.to_owned(), (Bytes::copy_from_slice(value), expires));
        self.by_expiry.insert((expires, name.to_owned()));
    }

    pub fn remove(&mut self, name: &str) {
        if let Some((name, (value, expires))) = self.fields.remove_entry(name) {
            self.size -= weight(&name, &value);
            self.by_expiry.remove(&(expires, name));
        }
    }

    pub fn remove_expired(&mut self, now: Instant) {
        while let Some((_, name)) = self
            .by_expiry
            .first()
            .filter(|(expires, _)| *expires <= now)
            .cloned()
        {
            self.remove(&name);
        }
    }

    /// The fields that have not expired, sorted by name.
    pub fn live(&self, now: Instant) -> Vec<(String, Bytes)> {
        let live = self
            .fields
            .iter()
            .filter(|(_, (_, expires))| *expires > now);
        live.map(|(name, (value, _))| (name.clone(), value.clone()))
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
        self.size + weight(name, value)
            - self
                .fields
                .get(name)
                .map_or(0, |(old, _)| weight(name, old))
    }
}
