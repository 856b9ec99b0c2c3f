//! Adapters only send and receive. Retries, breakers, caches and shaping belong to the executor.
//!
//! To add an adapter:
//!
//! 1. Put its settings and their checks in `descriptor/<name>.rs`. Give them a field of
//!    `Descriptor` and a variant of [`AdapterConfig`].
//! 2. Write `send` in `adapter/<name>.rs`, and call it from [`send`] here. Each [`Failure`] must
//!    say whether the request left, since that decides whether a write is tried again.
//! 3. Keep anything that outlives a call, such as a pool, in [`Connections`].

mod command;
mod decode;
pub(crate) mod http;
pub(crate) mod mcp;
mod process;
mod request;
mod sql;

use std::time::Duration;

use serde_json::Value;

pub(crate) use self::request::Request;
use crate::descriptor::AdapterConfig;
use crate::error::Error;
use crate::failure::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Below the five seconds after which common servers close an idle connection. A write sent just as
/// they do so would have an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(crate) enum Reply {
    Done(Value),
    /// Accepted and not finished, with the latest report of its progress.
    Pending(Value),
}

/// Connections that all tools share, and that outlive a reload.
pub(crate) struct Connections {
    http: reqwest::Client,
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

/// Makes one attempt through the tool's adapter.
pub(crate) async fn send(
    request: Request<'_>,
    connections: &Connections,
) -> Result<Reply, Failure> {
    // The futures are boxed, so that every call does not carry the largest adapter's state.
    match &request.tool.adapter {
        AdapterConfig::Http(config) => {
            Box::pin(http::send(config, request, &connections.http)).await
        }
        AdapterConfig::Sql(config) => {
            Box::pin(sql::send(config, request, &connections.postgres)).await
        }
        AdapterConfig::Process(config) => Box::pin(process::send(config, request)).await,
        AdapterConfig::Mcp(config) => Box::pin(mcp::send(config, request, connections)).await,
    }
}
