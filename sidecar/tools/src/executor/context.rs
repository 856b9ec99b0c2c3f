//! What calls share: the parts that outlive a reload, and those that it replaces.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use signalbox_state::State;

use super::audit::AuditLog;
use super::concurrency::ConcurrencyLimit;
use super::semantic::SemanticIndex;
use super::single_flight::Flights;
use crate::adapter::Connections;
use crate::error::Error;
use crate::registry::Registry;
use crate::select::Selector;

/// What outlives a reload.
pub(super) struct Shared {
    pub generation: ArcSwap<Generation>,
    pub state: State,
    /// For breakers and caches, which are better kept by each replica than not at all while Redis
    /// is down.
    pub state_or_local: State,
    pub connections: Connections,
    pub flights: Flights,
    pub semantic: SemanticIndex,
}

impl Shared {
    pub fn new(registry: Registry, state: State) -> Result<Self, Error> {
        Ok(Self {
            generation: ArcSwap::from_pointee(Generation::new(registry, None)?),
            state_or_local: state.or_local(),
            state,
            connections: Connections::new()?,
            flights: Flights::default(),
            semantic: SemanticIndex::default(),
        })
    }
}

/// What a reload replaces. A call keeps the one that it began with.
pub(super) struct Generation {
    pub registry: Registry,
    /// Each tool's concurrency limit, by name.
    pub limits: HashMap<String, Arc<ConcurrencyLimit>>,
    pub audit: Arc<AuditLog>,
    pub selector: Arc<Selector>,
}

impl Generation {
    /// Takes over the audit log and the limits of `previous`, where their settings are the same.
    pub fn new(registry: Registry, previous: Option<&Self>) -> Result<Self, Error> {
        let audit_config = &registry.config().audit;
        let audit = match previous {
            Some(previous) if previous.registry.config().audit == *audit_config => {
                previous.audit.clone()
            }
            _ => Arc::new(AuditLog::open(audit_config, registry.base_dir())?),
        };
        let mut limits = HashMap::new();
        for tool in registry.tools() {
            let capacity = tool.descriptor.max_concurrency as usize;
            let limit = match previous.and_then(|previous| previous.limits.get(tool.name())) {
                Some(limit) if limit.capacity() == capacity => limit.clone(),
                _ => Arc::new(ConcurrencyLimit::new(tool.name(), capacity)),
            };
            limits.insert(tool.name().to_owned(), limit);
        }
        Ok(Self {
            selector: Arc::new(Selector::new(registry.clone())),
            registry,
            limits,
            audit,
        })
    }
}
