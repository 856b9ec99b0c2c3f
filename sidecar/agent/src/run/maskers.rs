//! The maskers of the upstreams that a loop has called.

use std::collections::BTreeMap;

use serde_json::Value;
use signalbox_core::mask::Masker;

use super::job::Job;

/// By the upstream's position. Each remembers what its placeholders stand for.
#[derive(Default)]
pub struct Maskers(BTreeMap<usize, Masker>);

impl Maskers {
    /// Takes out the masker of the upstream at `position`, or makes one if that upstream has masks.
    pub fn take(&mut self, job: &Job, position: usize) -> Option<Masker> {
        self.0
            .remove(&position)
            .or_else(|| job.host.masker(job.upstream(position)))
    }

    pub fn put_back(&mut self, position: usize, masker: Masker) {
        self.0.insert(position, masker);
    }

    /// Replaces the placeholders in every string of `value` with what they stand for.
    pub fn restore(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                for masker in self.0.values() {
                    *text = masker.restore(text);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.restore(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.restore(member)),
            _ => {}
        }
    }
}
