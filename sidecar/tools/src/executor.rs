//! Runs calls. This file is the outside of a call: permission, validation, idempotency, fallback
//! and the record. [`invocation`] is the inside, for one tool: cache, breaker, quota, execution and
//! shaping.

pub(crate) mod audit;
mod breaker;
mod cache;
mod idempotency;
mod invocation;
mod retry;
mod semantic;
mod slots;

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use signalbox_files::unknown_name;
use signalbox_state::State;
use tokio::time::Instant;

use self::{
    audit::{AuditLog, Recorder},
    cache::Flights,
    idempotency::{Claim, Ledger},
    invocation::{Attempted, Invocation},
    semantic::SemanticIndex,
    slots::Slots,
};
use crate::{
    Call, Caller, Error, Outcome, Registry, Status, Tool, adapter::Connections, failure::Failure,
    select::Selector, shape::count_tokens,
};

/// Runs calls and selects tools. Clones are cheap and share everything.
#[derive(Clone)]
pub struct Executor(Arc<Shared>);

/// What outlives a reload.
struct Shared {
    loaded: ArcSwap<Loaded>,
    state: State,
    /// For breakers and caches, which are better kept by each replica than not at all while Redis
    /// is down.
    lenient_state: State,
    connections: Connections,
    flights: Flights,
    semantic: SemanticIndex,
}

/// What a reload replaces. A call keeps the one that it began with.
struct Loaded {
    registry: Registry,
    slots: HashMap<String, Arc<Slots>>,
    audit: Arc<AuditLog>,
    selector: Arc<Selector>,
}

impl Loaded {
    fn new(registry: Registry, previous: Option<&Self>) -> Result<Self, Error> {
        let slots_of = |tool: &Arc<Tool>| {
            let cap = tool.spec.max_concurrency as usize;
            let kept = previous
                .and_then(|loaded| loaded.slots.get(tool.name()))
                .filter(|slots| slots.cap() == cap);
            (
                tool.name().to_owned(),
                kept.cloned()
                    .unwrap_or_else(|| Slots::new(tool.name(), cap).into()),
            )
        };
        let audit = match previous
            .filter(|loaded| loaded.registry.config().audit == registry.config().audit)
        {
            Some(loaded) => loaded.audit.clone(),
            None => AuditLog::open(&registry.config().audit, registry.base_dir())?.into(),
        };
        let selector = Selector::new(registry.clone()).into();
        Ok(Self {
            slots: registry.tools().map(slots_of).collect(),
            audit,
            selector,
            registry,
        })
    }
}

/// The deadline for a step inside one that ends at `outer`: a little sooner, so that the innermost
/// fires first and the step around it has time to say what happened.
fn inside(outer: Instant) -> Instant {
    const MARGIN: Duration = Duration::from_millis(20);
    outer - (outer.saturating_duration_since(Instant::now()) / 20).min(MARGIN)
}

impl Executor {
    /// Opens the audit log. Nothing else is opened or loaded until it is needed.
    pub fn new(registry: Registry, state: State) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared {
            loaded: ArcSwap::from_pointee(Loaded::new(registry, None)?),
            lenient_state: state.or_local(),
            state,
            connections: Connections::new()?,
            flights: Flights::default(),
            semantic: SemanticIndex::default(),
        })))
    }

    /// Swaps the registry. Breakers, quotas, connections and the cached results of unchanged tools
    /// are kept, and calls in flight end as they began. The index of tools is rebuilt in the
    /// background.
    pub fn reload(&self, registry: Registry) -> Result<(), Error> {
        let loaded = Loaded::new(registry, Some(&self.0.loaded.load()))?;
        let selector = loaded.selector.clone();
        self.0.loaded.store(loaded.into());
        // A failure is met again, and reported, by the first selection that needs the index.
        tokio::task::spawn_blocking(move || selector.warm_up());
        Ok(())
    }

    /// Loads the tokenizer, and the embedder and index if they will be needed, so that no call
    /// waits for them.
    pub async fn warm_up(&self) -> Result<(), Error> {
        let loaded = self.0.loaded.load_full();
        let job = tokio::task::spawn_blocking(move || {
            if loaded.registry.tools().len() > 0 {
                count_tokens(" ");
            }
            loaded.selector.warm_up()
        });
        job.await.map_err(|error| Error::Other(error.to_string()))?
    }

    /// Waits until the calls so far are in the audit log. Dropping the last handle does that too.
    pub async fn flush_audit(&self) {
        self.0.loaded.load_full().audit.flush().await;
    }

    /// The present registry.
    pub fn registry(&self) -> Registry {
        self.0.loaded.load().registry.clone()
    }

    pub(crate) fn connections(&self) -> &Connections {
        &self.0.connections
    }

    /// The tools to offer for `query`: of those that the caller may use and that are in service,
    /// the `k` most relevant, best first. With no `k`, the config's `selection` decides whether any
    /// are left out.
    pub async fn select(&self, query: &str, k: Option<usize>, caller: &Caller) -> Vec<Arc<Tool>> {
        let loaded = self.0.loaded.load_full();
        let open = breaker::open_tools(&self.0.lenient_state, caller.tenant.as_deref()).await;
        let now = Timestamp::now();
        let is_up =
            |tool: &Tool| !open.contains(tool.name()) && tool.maintenance_left(now).is_none();
        let is_offered = |tool: &Arc<Tool>| {
            let fallback = || {
                tool.spec
                    .fallback
                    .as_ref()
                    .and_then(|name| loaded.registry.get(name))
            };
            tool.is_usable_by(caller)
                && (is_up(tool)
                    || fallback().is_some_and(|other| other.is_usable_by(caller) && is_up(other)))
        };
        loaded
            .selector
            .choose(query, k, loaded.registry.tools().map(is_offered).collect())
            .await
    }

    /// The tools whose shared breaker is open, or that are under maintenance.
    pub async fn out_of_service(&self) -> Vec<String> {
        let (open, now) = (
            breaker::open_tools(&self.0.lenient_state, None).await,
            Timestamp::now(),
        );
        let is_down =
            |tool: &&Arc<Tool>| open.contains(tool.name()) || tool.maintenance_left(now).is_some();
        self.registry()
            .tools()
            .filter(is_down)
            .map(|tool| tool.name().to_owned())
            .collect()
    }

    /// Runs one call. It ends by its deadline, and whatever goes wrong is an outcome.
    #[tracing::instrument(name = "execute_tool", level = "debug", skip_all, fields(
        gen_ai.tool.name = self.registry().get(&call.tool).map(|tool| tool.name()),
    ))]
    pub async fn call(&self, call: Call, caller: &Caller) -> Outcome {
        let loaded = self.0.loaded.load_full();
        if loaded
            .registry
            .get(&call.tool)
            .is_none_or(|tool| tool.is_idempotent())
        {
            return self.0.recorded(&loaded, &call, caller).await;
        }
        // A write runs to its end even if the caller leaves, so that its outcome is kept under its
        // key.
        let (shared, caller) = (self.0.clone(), caller.clone());
        let write = tokio::spawn(async move { shared.recorded(&loaded, &call, &caller).await });
        let lost = |_| {
            Attempted::from(Failure::unknown(
                Status::OutcomeUnknown,
                "The call was interrupted.",
            ))
            .outcome
        };
        write.await.unwrap_or_else(lost)
    }
}

impl Shared {
    async fn recorded(&self, loaded: &Loaded, call: &Call, caller: &Caller) -> Outcome {
        let tool = loaded.registry.get(&call.tool);
        let recorder = Recorder::start(&loaded.audit, tool.map(|tool| &**tool), call, caller);
        let attempted = match tool {
            Some(tool) => self
                .at_most_once(loaded, tool, call, caller)
                .await
                .unwrap_or_else(Attempted::from),
            None => {
                let granted = loaded
                    .registry
                    .names()
                    .filter(|name| caller.tools.allows(name));
                Failure::not_sent(
                    Status::UnknownTool,
                    unknown_name("tool", recorder.tool(), granted),
                )
                .into()
            }
        };
        recorder.finish(attempted)
    }

    /// One claim covers the tool and its fallback, or a repeated key could reach first one and then
    /// the other.
    async fn at_most_once(
        &self,
        loaded: &Loaded,
        tool: &Tool,
        call: &Call,
        caller: &Caller,
    ) -> Result<Attempted, Failure> {
        let invocation = Invocation::admit(self, loaded, tool, call, caller)?;
        let Some(key) = &invocation.idempotency_key else {
            return Ok(self.or_stand_in(&invocation, call).await);
        };
        let ttl = Duration::from_secs(loaded.registry.config().idempotency_ttl_s.get());
        let ledger = Ledger::new(&self.state, key, &call.arguments, tool.is_idempotent(), ttl);
        if let Claim::Repeated(outcome) = ledger.claim(invocation.deadline).await? {
            return Ok(Attempted::without_sending(*outcome));
        }
        let attempted = self.or_stand_in(&invocation, call).await;
        ledger.settle(&attempted).await;
        Ok(attempted)
    }

    /// The tool's own outcome or, while it is down, its fallback's or a stale result.
    async fn or_stand_in(&self, invocation: &Invocation<'_>, call: &Call) -> Attempted {
        let Invocation {
            loaded,
            tool,
            caller,
            ..
        } = *invocation;
        let first = invocation.run().await;
        if !first.outcome.status.is_outage() {
            return first;
        }
        let fallback = tool
            .spec
            .fallback
            .as_ref()
            .and_then(|name| loaded.registry.get(name));
        if (tool.is_idempotent() || !first.sent)
            && let Some(Ok(fallback)) =
                fallback.map(|other| Invocation::admit(self, loaded, other, call, caller))
        {
            let mut second = Box::pin(fallback.run()).await;
            // Once a write has gone to the fallback, its outcome is the one that counts, whatever
            // it is.
            let has_answered = second.sent && (tool.writes() || !second.outcome.status.is_outage());
            if has_answered || second.outcome.is_ok() {
                second.outcome.meta.fallback = Some(fallback.tool.name().to_owned());
                return Attempted {
                    breaker: first.breaker,
                    ..second
                };
            }
        }
        match invocation.stale_result().await {
            Some(outcome) => Attempted { outcome, ..first },
            None => first,
        }
    }
}
