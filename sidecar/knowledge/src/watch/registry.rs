//! Which reader is the active one for each state folder.
//!
//! After a config reload, the replaced knowledge base lives on for requests in flight. It must
//! neither publish its old settings again nor show in the metrics, so only the one that was watched
//! last is active.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;

use crate::metrics::{self, ServingStatus};
use crate::reader::Reader;

static ACTIVE_READERS: Mutex<BTreeMap<PathBuf, Weak<Reader>>> = Mutex::new(BTreeMap::new());

/// A reader's entry in the registry, until another takes its place.
#[derive(Clone)]
pub struct Registration {
    local_dir: PathBuf,
    reader: Weak<Reader>,
}

impl Registration {
    pub fn activate(reader: &Arc<Reader>) -> Self {
        static REGISTER_GAUGES: Once = Once::new();
        REGISTER_GAUGES.call_once(|| metrics::register_serving_gauges(serving_statuses));

        let local_dir = reader.catalog().spec.local_dir.clone();
        let reader = Arc::downgrade(reader);
        ACTIVE_READERS
            .lock()
            .insert(local_dir.clone(), reader.clone());
        Self { local_dir, reader }
    }

    pub fn is_active(&self) -> bool {
        self.is_in(&ACTIVE_READERS.lock())
    }

    pub fn deactivate(&self) {
        let mut active = ACTIVE_READERS.lock();
        if self.is_in(&active) {
            active.remove(&self.local_dir);
        }
    }

    pub fn reader(&self) -> Option<Arc<Reader>> {
        self.reader.upgrade()
    }

    fn is_in(&self, active: &BTreeMap<PathBuf, Weak<Reader>>) -> bool {
        active
            .get(&self.local_dir)
            .is_some_and(|reader| reader.ptr_eq(&self.reader))
    }
}

fn serving_statuses() -> Vec<ServingStatus> {
    let readers: Vec<_> = ACTIVE_READERS
        .lock()
        .values()
        .filter_map(Weak::upgrade)
        .collect();
    readers
        .iter()
        .map(|reader| serving_status(reader))
        .collect()
}

fn serving_status(reader: &Reader) -> ServingStatus {
    let current = reader.current();
    ServingStatus {
        knowledge: reader.name().to_owned(),
        version: current.version().to_owned(),
        chunks: current.summary().chunks,
        is_stale: reader.build_error().is_some(),
    }
}
