//! The filter as a proxy-wasm plugin: what it does in each of the host's callbacks.
//!
//! A [`Plugin`] is one configured instance on one of Envoy's workers, and makes a [`Stream`] for
//! each request. Three of Envoy's rules shape them:
//!
//! - Growing a body past the buffer limit from outside a filter callback re-enters the VM. So a
//!   body grows either in its stream's own callback or from the root context, and with nothing
//!   borrowed (`scheduler`).
//! - Resuming a request before its last chunk can lose data. So a request waits only once all of it
//!   has come (`chat`).
//! - Most hosts cannot hold headers while a filter reads the body. So a second instance can hold
//!   them (`holder`).

mod chat;
mod holder;
mod host_ext;
mod memory;
mod scheduler;
mod sidecar;
mod stream;
mod worker;

use std::rc::Rc;
use std::time::Duration;

use signalbox_protocol::plugin::{PluginConfig, Role};

use self::holder::Holder;
use self::scheduler::Scheduler;
pub use self::stream::Stream;
pub use self::worker::Vm;
use self::worker::Worker;
use crate::host::{CallToken, ContextId, Host};

const TICK_PERIOD: Duration = Duration::from_millis(100);

/// Why a plugin's configuration is refused.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// It is not a [`PluginConfig`].
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    /// The host lacks a feature that every role needs.
    #[error("the host has no shared queues")]
    NoQueues,
    /// An instance that decides requests was not told where the sidecar is.
    #[error("`cluster` must name the cluster that reaches the sidecar")]
    NoCluster,
}

/// One instance of the plugin on one worker, which proxy-wasm calls a root context.
pub struct Plugin<H>(Instance<H>);

enum Instance<H> {
    /// The roles `single` and `reader`.
    Deciding(Rc<Scheduler<H>>),
    /// The role `holder`.
    Holding(Rc<Holder<H>>),
}

impl<H: Host> Plugin<H> {
    /// Starts an instance in `vm`. `config` is a [`PluginConfig`] in JSON.
    pub fn new(host: H, vm: &Vm, config: &[u8]) -> Result<Self, ConfigError> {
        let settings: PluginConfig = serde_json::from_slice(config)?;
        // The random name keeps other instances and other workers off the queue.
        let queue = host
            .register_queue(&format!("signalbox.{:016x}", host.random()))
            .ok_or(ConfigError::NoQueues)?;
        if settings.role == Role::Holder {
            return Ok(Self(Instance::Holding(Rc::new(Holder::new(host, queue)))));
        }
        if settings.cluster.is_empty() {
            return Err(ConfigError::NoCluster);
        }
        let worker = Worker::new(host, vm, settings);
        worker.host.set_tick_period(TICK_PERIOD);
        let scheduler = Scheduler::new(worker, queue);
        Ok(Self(Instance::Deciding(Rc::new(scheduler))))
    }

    /// The handler for a new stream.
    pub fn new_stream(&self, context: ContextId) -> Stream<H> {
        match &self.0 {
            Instance::Deciding(scheduler) => Stream::deciding(context, Rc::clone(scheduler)),
            Instance::Holding(holder) => Stream::holding(context, Rc::clone(holder)),
        }
    }

    /// The timer has fired.
    pub fn on_tick(&self) {
        if let Instance::Deciding(scheduler) = &self.0 {
            scheduler.on_tick();
        }
    }

    /// A message waits in the instance's queue.
    pub fn on_queue_ready(&self) {
        match &self.0 {
            Instance::Deciding(scheduler) => scheduler.on_queue_ready(),
            Instance::Holding(holder) => holder.on_queue_ready(),
        }
    }

    /// A call that was made from one of these callbacks, and not from a stream's, has ended.
    pub fn on_call_response(&self, token: CallToken, header_count: usize, body_size: usize) {
        if let Instance::Deciding(scheduler) = &self.0 {
            scheduler.on_call_response(token, header_count, body_size);
        }
    }
}
