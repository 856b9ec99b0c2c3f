//! Adapters only send and receive. Retries, breakers, caches and shaping belong to the executor.

pub(crate) mod http;
pub(crate) mod mcp;
pub(crate) mod process;
mod reply;
pub(crate) mod sql;

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::{
    Caller, Descriptor, Error, Tool,
    descriptor::{Flaw, ensure},
    failure::Failure,
    template::{Part, Template},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Below the five seconds after which common servers close an idle connection. A write sent just as
/// they do so would have an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(crate) enum Adapter {
    Http(http::Http),
    Sql(sql::Sql),
    Process(process::Process),
    Mcp(mcp::Mcp),
}

/// One attempt.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub tool: &'a Tool,
    /// Valid, and with the bound ones added.
    pub arguments: &'a Map<String, Value>,
    pub caller: &'a Caller,
    pub credential: Option<&'a str>,
    pub idempotency_key: Option<&'a str>,
    /// A little before the executor drops the attempt, so that an adapter which knows more can say
    /// so first.
    pub deadline: Instant,
}

impl<'a> Request<'a> {
    /// An argument, unless it is absent or null.
    pub fn argument(&self, name: &str) -> Option<&'a Value> {
        self.arguments.get(name).filter(|value| !value.is_null())
    }

    pub fn max_bytes(&self) -> usize {
        self.tool.spec.result.max_bytes
    }
}

#[derive(Debug)]
pub(crate) enum Reply {
    Done(Value),
    /// Accepted and not finished, with the last that was heard of it.
    Pending(Value),
}

/// Connections that all tools share, and that outlive a reload.
pub(crate) struct Connections {
    pub http: reqwest::Client,
    postgres: sql::Pools,
    mcp: mcp::Sessions,
}

impl Connections {
    pub fn new() -> Result<Self, Error> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("signalbox/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()?;
        Ok(Self {
            http,
            postgres: sql::Pools::default(),
            mcp: mcp::Sessions::default(),
        })
    }
}

impl Adapter {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Sql(_) => "sql",
            Self::Process(_) => "process",
            Self::Mcp(_) => "mcp",
        }
    }

    /// Every template, with the key at which it stands.
    pub fn templates(&self) -> Vec<(String, &Template)> {
        match self {
            Self::Http(http) => http.templates(),
            Self::Sql(sql) => sql.templates(),
            Self::Process(process) => process.templates(),
            Self::Mcp(mcp) => mcp.templates(),
        }
    }

    pub fn check(&self, spec: &Descriptor) -> Result<(), Flaw> {
        for (pointer, template) in self.templates() {
            template
                .arguments()
                .try_for_each(|name| spec.ensure_argument(name, &pointer))?;
            // A template is left out when its argument is, and a model must not be able to drop an
            // identity that way.
            let has_identity = template
                .parts()
                .iter()
                .any(|part| matches!(part, Part::Tenant | Part::User))
                || template
                    .arguments()
                    .any(|name| spec.bind.contains_key(name));
            let is_always_sent = template.arguments().all(|name| spec.requires(name));
            ensure(
                is_always_sent || !has_identity,
                &pointer,
                "an optional argument cannot stand beside the tenant or user",
            )?;
        }
        match self {
            Self::Http(http) => http.check(spec),
            Self::Sql(sql) => sql.check(spec),
            Self::Process(process) => process.check(spec),
            Self::Mcp(mcp) => mcp.check(),
        }
    }

    /// Whether the adapter's own settings show that a call changes something.
    pub fn declares_a_write(&self) -> bool {
        match self {
            Self::Http(http) => http.method.is_write(),
            Self::Sql(sql) => sql.write,
            Self::Process(_) | Self::Mcp(_) => false,
        }
    }

    pub async fn send(
        &self,
        request: Request<'_>,
        connections: &Connections,
    ) -> Result<Reply, Failure> {
        // Boxed, so that every call does not carry the largest adapter's state.
        match self {
            Self::Http(http) => Box::pin(http.send(request, &connections.http)).await,
            Self::Sql(sql) => Box::pin(sql.send(request, &connections.postgres))
                .await
                .map(Reply::Done),
            Self::Process(process) => Box::pin(process.send(request)).await.map(Reply::Done),
            Self::Mcp(mcp) => Box::pin(mcp.send(request, connections))
                .await
                .map(Reply::Done),
        }
    }
}

/// The templates of a map at `pointer`, each with its own key.
fn entries<'a>(
    pointer: &str,
    map: &'a BTreeMap<String, Template>,
) -> impl Iterator<Item = (String, &'a Template)> {
    map.iter()
        .map(move |(name, template)| (format!("{pointer}/{name}"), template))
}
