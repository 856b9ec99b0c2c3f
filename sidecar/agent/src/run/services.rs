//! What all the loops of a replica share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use signalbox_state::State;
use signalbox_tools::Executor;

use crate::pool::Fleet;

pub struct Services {
    pub executor: Executor,
    pub state: State,
    pub pool: Arc<Fleet>,
    /// The tool calls and plans that are running, over all loops.
    pub calls_in_flight: AtomicUsize,
}
