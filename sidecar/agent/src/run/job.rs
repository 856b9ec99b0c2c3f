//! What one request's loop is given.

use std::sync::Arc;

use reqwest::header::HeaderMap;
use signalbox_core::mask::Masker;
use signalbox_core::route::Grants;
use signalbox_core::tokens::Counter;
use signalbox_protocol::callout::Grounding;
use signalbox_protocol::policy::{Api, Policy, Upstream};
use signalbox_protocol::refusal::Refusal;
use signalbox_tools::Caller;

use super::route::LoopRoute;
use crate::memory::{CONVERSATION_HEADER, Conversation, Memory};
use crate::ticket::Ticket;
use crate::wire::{self, Dialect};

/// What one request's loop needs of the config that the request was decided under.
#[async_trait::async_trait]
pub trait Host: Send + Sync {
    /// The routes, upstreams and tenants.
    fn policy(&self) -> &Policy;
    /// Counts as `upstream`'s model does.
    fn counter(&self, upstream: &Upstream) -> &Counter;
    /// Masks for `upstream` as the filter would.
    fn masker(&self, upstream: &Upstream) -> Option<Masker>;
    /// A POST to `upstream` with its key, exempt from any filter on the way.
    fn request(&self, upstream: &Upstream, api: Api) -> Result<reqwest::RequestBuilder, String>;
    /// The passages for the request, from its ticket's version.
    async fn ground(&self) -> Result<Grounding, Refusal>;
    /// Charges the tenant for tokens that no reply will report to the filter.
    fn charge(&self, tokens: u64);
}

/// A request that its ticket has admitted.
pub struct Job {
    /// The config under which the request was decided.
    pub host: Box<dyn Host>,
    /// The route's settings.
    pub route: Arc<LoopRoute>,
    /// Present when the route remembers.
    pub memory: Option<Memory>,
    /// What the callout decided.
    pub ticket: Ticket,
    /// The ticket's caller, with the tenant's tools.
    pub caller: Caller,
    /// The client's headers.
    pub headers: HeaderMap,
}

impl Job {
    pub(super) fn api(&self) -> Api {
        self.ticket.api
    }

    pub(super) fn dialect(&self) -> &'static dyn Dialect {
        wire::dialect(self.api())
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        let value = self.headers.get(name)?;
        str::from_utf8(value.as_bytes()).ok()
    }

    pub(super) fn upstream(&self, position: usize) -> &Upstream {
        &self.host.policy().upstreams[position]
    }

    /// Whether the caller's tenant may use the upstream at `position`.
    pub(super) fn may_use(&self, position: usize) -> bool {
        let tenant = self.ticket.caller.tenant.as_deref();
        Grants::of(self.host.policy(), tenant)
            .is_ok_and(|grants| grants.upstream(&self.upstream(position).name).is_ok())
    }

    /// The memory of the request's conversation, if the route and the caller have one.
    pub(super) fn conversation(&self) -> Option<Conversation<'_>> {
        let memory = self.memory.as_ref()?;
        Conversation::open(
            memory,
            &self.ticket.caller,
            self.header(CONVERSATION_HEADER),
        )
    }
}
