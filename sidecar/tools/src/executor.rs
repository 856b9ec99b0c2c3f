//! Runs calls. A call goes through these modules, from the outside in:
//!
//! 1. [`pipeline`]: permission, validation, the idempotency key, the fallback and the audit record.
//! 2. [`cache`], if the tool has one.
//! 3. [`invocation`]: breaker, quota, concurrency limit, retries, the adapter and shaping.

pub(crate) mod audit;
mod breaker;
mod cache;
mod concurrency;
mod context;
mod execution;
mod idempotency;
mod invocation;
mod pipeline;
mod quota;
mod recorder;
mod retry;
mod semantic;
mod single_flight;

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use signalbox_state::State;

use self::context::{Generation, Shared};
use self::execution::Execution;
use crate::adapter::Connections;
use crate::call::{Call, Caller};
use crate::error::Error;
use crate::failure::Failure;
use crate::outcome::Outcome;
use crate::registry::Registry;
use crate::shape::count_tokens;
use crate::status::Status;
use crate::tool::Tool;

/// Runs calls and selects tools. Clones are cheap and share everything.
#[derive(Clone)]
pub struct Executor(Arc<Shared>);

impl Executor {
    /// Opens the audit log. Nothing else is opened or loaded until it is needed.
    pub fn new(registry: Registry, state: State) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared::new(registry, state)?)))
    }

    /// Swaps the registry. Breakers, quotas, connections and the cached results of unchanged tools
    /// are kept, and calls in flight end as they began. The index of tools is rebuilt in the
    /// background.
    pub fn reload(&self, registry: Registry) -> Result<(), Error> {
        let generation = Generation::new(registry, Some(&self.0.generation.load()))?;
        let selector = generation.selector.clone();
        self.0.generation.store(Arc::new(generation));
        // A failure is met again, and reported, by the first selection that needs the index.
        tokio::task::spawn_blocking(move || selector.warm_up());
        Ok(())
    }

    /// Loads the tokenizer, and the embedder and index if they will be needed, so that no call
    /// waits for them.
    pub async fn warm_up(&self) -> Result<(), Error> {
        let generation = self.0.generation.load_full();
        let job = tokio::task::spawn_blocking(move || {
            if generation.registry.tools().len() > 0 {
                // The first count loads the vocabulary.
                count_tokens(" ");
            }
            generation.selector.warm_up()
        });
        job.await.map_err(|error| Error::Other(error.to_string()))?
    }

    /// Waits until the calls so far are in the audit log. Dropping the last handle does that too.
    pub async fn flush_audit(&self) {
        self.0.generation.load_full().audit.flush().await;
    }

    /// The present registry.
    pub fn registry(&self) -> Registry {
        self.0.generation.load().registry.clone()
    }

    pub(crate) fn connections(&self) -> &Connections {
        &self.0.connections
    }

    /// The tools to offer for `query`: of those that the caller may use and that are in service,
    /// the `k` most relevant, best first. With no `k`, the config's `selection` decides whether any
    /// are left out.
    pub async fn select(&self, query: &str, k: Option<usize>, caller: &Caller) -> Vec<Arc<Tool>> {
        let generation = self.0.generation.load_full();
        let outages = self.outages(caller.tenant.as_deref()).await;
        let mut offered = Vec::with_capacity(generation.registry.tools().len());
        for tool in generation.registry.tools() {
            let is_served = !outages.affect(tool)
                || generation
                    .registry
                    .fallback_of(tool)
                    .is_some_and(|fallback| {
                        fallback.is_usable_by(caller) && !outages.affect(fallback)
                    });
            offered.push(is_served && tool.is_usable_by(caller));
        }
        generation.selector.choose(query, k, offered).await
    }

    /// The tools whose shared breaker is open, or that are under maintenance.
    pub async fn out_of_service(&self) -> Vec<String> {
        let outages = self.outages(None).await;
        self.registry()
            .tools()
            .filter(|tool| outages.affect(tool))
            .map(|tool| tool.name().to_owned())
            .collect()
    }

    async fn outages(&self, tenant: Option<&str>) -> Outages {
        Outages {
            open_breakers: breaker::open_tools(&self.0.state_or_local, tenant).await,
            now: Timestamp::now(),
        }
    }

    /// Runs one call. It ends by its deadline, and whatever goes wrong is an outcome.
    #[tracing::instrument(name = "execute_tool", level = "debug", skip_all, fields(
        gen_ai.tool.name = self.registry().get(&call.tool).map(|tool| tool.name()),
    ))]
    pub async fn call(&self, call: Call, caller: &Caller) -> Outcome {
        let generation = self.0.generation.load_full();
        let tool = generation.registry.get(&call.tool);
        if tool.is_none_or(|tool| tool.is_idempotent()) {
            return pipeline::run(&self.0, &generation, &call, caller).await;
        }
        // A write runs to its end even if the caller leaves, so that its outcome is kept under its
        // key.
        let shared = self.0.clone();
        let caller = caller.clone();
        let write =
            tokio::spawn(async move { pipeline::run(&shared, &generation, &call, &caller).await });
        write.await.unwrap_or_else(|_| {
            tracing::warn!("a write was interrupted, so its outcome is unknown");
            let failure = Failure::unknown(Status::OutcomeUnknown, "The call was interrupted.");
            Execution::from(failure).outcome
        })
    }
}

/// What is out of service at one moment.
struct Outages {
    open_breakers: HashSet<String>,
    now: Timestamp,
}

impl Outages {
    fn affect(&self, tool: &Tool) -> bool {
        self.open_breakers.contains(tool.name()) || tool.maintenance_left(self.now).is_some()
    }
}
