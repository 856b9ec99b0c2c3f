use std::time::Duration;

use ort::session::Session;
use parking_lot::{Condvar, Mutex};

use crate::parallel::max_threads;

const MAX_WAIT: Duration = Duration::from_secs(60);

/// The right to run one session. It is empty until its first user has opened one.
pub(super) type Slot = Option<Session>;

/// A stack of slots, so that the warmest session is used first and an empty slot is filled only
/// under load.
pub(super) struct SessionPool {
    idle: Mutex<Vec<Slot>>,
    released: Condvar,
}

impl SessionPool {
    pub fn new() -> Self {
        Self {
            idle: Mutex::new((0..max_threads()).map(|_| None).collect()),
            released: Condvar::new(),
        }
    }

    /// Waits for a slot, and gives nothing if all stay busy.
    pub fn acquire(&self) -> Option<Slot> {
        let mut idle = self.idle.lock();
        self.released
            .wait_while_for(&mut idle, |idle| idle.is_empty(), MAX_WAIT);
        idle.pop()
    }

    pub fn release(&self, slot: Slot) {
        self.idle.lock().push(slot);
        self.released.notify_one();
    }
}
