//! Sessions with MCP servers, started on first use and shared between calls.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use reqwest::Client;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::service::RunningService;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{RoleClient, ServiceExt};
use tokio::time::{Instant, timeout, timeout_at};

use crate::adapter::Request;
use crate::adapter::command::{clean_command, render_env};
use crate::adapter::http::render_headers;
use crate::descriptor::mcp::Mcp;
use crate::failure::Failure;
use crate::status::Status;

const MAX_SESSIONS: u64 = 256;
const IDLE_SESSION_LIFETIME: Duration = Duration::from_secs(600);
/// A server may take longer to start than one call may wait. The next call then finds it running.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// A session also carries the list of tools, so its messages are never capped below this.
const MIN_MESSAGE_BYTES: usize = 4 << 20;

type Session = Arc<RunningService<RoleClient, ()>>;

pub(in crate::adapter) struct Sessions(Cache<SessionKey, Session>);

impl Default for Sessions {
    fn default() -> Self {
        let cache = Cache::builder()
            .max_capacity(MAX_SESSIONS)
            .time_to_idle(IDLE_SESSION_LIFETIME)
            .build();
        Self(cache)
    }
}

impl Sessions {
    /// The running session for `key`, or a new one.
    pub(super) async fn get(
        &self,
        key: &SessionKey,
        client: &Client,
        deadline: Instant,
    ) -> Result<Session, Failure> {
        match self.0.get(key).await {
            Some(session) if !session.is_transport_closed() => return Ok(session),
            Some(_) => self.0.invalidate(key).await,
            None => {}
        }
        let cache = self.0.clone();
        let key = key.clone();
        let connecting = key.clone().connect(client.clone());
        // The task goes on starting the server after this call has given up.
        let task = tokio::spawn(async move { cache.try_get_with(key, connecting).await });
        match timeout_at(deadline, task).await {
            Ok(Ok(started)) => started.map_err(Arc::unwrap_or_clone),
            _ => Err(start_timed_out()),
        }
    }

    /// Forgets a session. It closes, and its child is killed, when its last call ends.
    pub(super) async fn evict(&self, key: &SessionKey) {
        self.0.invalidate(key).await;
        self.0.run_pending_tasks().await;
    }
}

/// All that sets one session apart. A server may keep state for each, so tenants never share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SessionKey {
    tenant: Option<String>,
    transport: Transport,
    max_bytes: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Transport {
    Http {
        url: String,
        headers: Vec<(HeaderName, HeaderValue)>,
    },
    Child {
        command: Vec<String>,
        env: Vec<(String, String)>,
        folder: PathBuf,
    },
}

impl SessionKey {
    pub fn new(config: &Mcp, request: &Request<'_>) -> Result<Self, Failure> {
        let transport = match &config.url {
            Some(url) => Transport::Http {
                url: url.prefix().to_owned(),
                headers: render_headers(&config.headers, request)?
                    .iter()
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .collect(),
            },
            None => Transport::Child {
                command: config.command.clone(),
                env: render_env(&config.env, request),
                folder: request.tool.folder().to_owned(),
            },
        };
        Ok(Self {
            tenant: request.caller.tenant.clone(),
            transport,
            max_bytes: request.max_bytes().max(MIN_MESSAGE_BYTES),
        })
    }

    async fn connect(self, client: Client) -> Result<Session, Failure> {
        // The client answers no request from the server, so its handler is `()`.
        let started = match self.transport {
            Transport::Http { url, headers } => {
                let config = StreamableHttpClientTransportConfig::with_uri(url)
                    .custom_headers(headers.into_iter().collect())
                    .max_sse_event_size(self.max_bytes)
                    .max_json_response_size(self.max_bytes);
                let transport = StreamableHttpClientTransport::with_client(client, config);
                timeout(START_TIMEOUT, ().serve(transport)).await
            }
            Transport::Child {
                command,
                env,
                folder,
            } => {
                let (child, _) = TokioChildProcess::builder(clean_command(&command, &env, &folder))
                    .stderr(Stdio::null())
                    .max_line_length(self.max_bytes)
                    .spawn()
                    .map_err(|error| Failure::unreachable(&error))?;
                timeout(START_TIMEOUT, ().serve(child)).await
            }
        };
        match started {
            Ok(service) => Ok(Arc::new(service?)),
            Err(_) => Err(start_timed_out()),
        }
    }
}

fn start_timed_out() -> Failure {
    Failure::not_sent(Status::Timeout, "The tool's server did not start in time.")
}
