//! A bound on the memory that waiting requests hold in the VM, which traps at 1 GiB.

use std::cell::Cell;

use signalbox_protocol::refusal::{Cause, Refusal};

/// The rest is for the bundle, and for the one request that is being worked on.
const MAX_HELD_BYTES: usize = 256 << 20;

thread_local! {
    static HELD_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// One request's share, which is given back when it is dropped.
#[derive(Default)]
pub struct Allowance(Cell<usize>);

impl Allowance {
    /// Changes the share to `bytes`, unless the VM has no room for that.
    pub fn resize(&self, bytes: usize) -> Result<(), Refusal> {
        let held = HELD_BYTES
            .get()
            .saturating_sub(self.0.get())
            .saturating_add(bytes);
        if held > MAX_HELD_BYTES {
            return Err(Refusal::new(
                Cause::Unavailable,
                "too many large requests are waiting in this proxy",
            ));
        }
        HELD_BYTES.set(held);
        self.0.set(bytes);
        Ok(())
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        HELD_BYTES.update(|held| held.saturating_sub(self.0.get()));
    }
}
