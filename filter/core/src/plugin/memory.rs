//! A bound on the memory that waiting requests hold in the VM, which traps at 1 GiB.

use std::cell::Cell;
use std::rc::Rc;

use signalbox_protocol::refusal::{Cause, Refusal};

/// The rest is for the bundle, and for the one request that is being worked on.
const MAX_RESERVED_BYTES: usize = 256 << 20;

/// The bytes that all of a VM's requests have reserved. Clones share one total.
#[derive(Clone, Default)]
pub struct MemoryBudget {
    reserved: Rc<Cell<usize>>,
}

impl MemoryBudget {
    /// An empty reservation.
    pub fn reservation(&self) -> Reservation {
        Reservation {
            budget: self.clone(),
            bytes: 0,
        }
    }
}

/// One request's share of the budget, which is given back when it is dropped.
pub struct Reservation {
    budget: MemoryBudget,
    bytes: usize,
}

impl Reservation {
    /// Changes the share to `bytes`, unless the VM has no room for that.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Refusal> {
        let total = self.reserved_by_others().saturating_add(bytes);
        if total > MAX_RESERVED_BYTES {
            return Err(Refusal::new(
                Cause::Unavailable,
                "too many large requests are waiting in this proxy",
            ));
        }
        self.budget.reserved.set(total);
        self.bytes = bytes;
        Ok(())
    }

    fn reserved_by_others(&self) -> usize {
        self.budget.reserved.get().saturating_sub(self.bytes)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.reserved.set(self.reserved_by_others());
    }
}
