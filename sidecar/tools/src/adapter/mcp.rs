//! Calls a tool of an MCP server, over Streamable HTTP or a child's standard streams.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use rmcp::{
    RoleClient, ServiceError, ServiceExt,
    model::{CallToolRequestParams, CallToolResult, ErrorCode},
    service::{ClientInitializeError, RunningService},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout_at;

use super::{Connections, Request, entries, http, process, reply::from_text};
use crate::{
    Status,
    descriptor::{Flaw, ensure},
    failure::{Failure, Reach},
    template::Template,
};

const MAX_SESSIONS: u64 = 256;
const IDLE_SESSION_LIFETIME: Duration = Duration::from_secs(600);
/// A server may take longer to start than one call may wait. The next call then finds it running.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// A session also carries the list of tools, so its messages are never capped below this.
const MIN_MESSAGE_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mcp {
    /// The server's Streamable HTTP endpoint.
    url: Option<Template>,
    /// Headers for that endpoint.
    #[serde(default)]
    headers: BTreeMap<String, Template>,
    /// Or the program to start, and its arguments.
    #[serde(default)]
    command: Vec<String>,
    /// That program's whole environment, apart from `PATH`.
    #[serde(default)]
    env: BTreeMap<String, Template>,
    /// The tool's name on the server, if it differs.
    tool: Option<String>,
}

type Session = Arc<RunningService<RoleClient, ()>>;

/// All that sets one session apart. A server may keep state for each, so tenants never share one.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Target {
    tenant: Option<String>,
    transport: Transport,
    max_bytes: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Transport {
    Http {
        url: String,
        headers: Vec<(reqwest::header::HeaderName, reqwest::header::HeaderValue)>,
    },
    Child {
        command: Vec<String>,
        env: Vec<(String, String)>,
        folder: PathBuf,
    },
}

pub(super) struct Sessions(moka::future::Cache<Target, Session>);

impl Default for Sessions {
    fn default() -> Self {
        Self(
            moka::future::Cache::builder()
                .max_capacity(MAX_SESSIONS)
                .time_to_idle(IDLE_SESSION_LIFETIME)
                .build(),
        )
    }
}

impl Mcp {
    pub(super) fn templates(&self) -> Vec<(String, &Template)> {
        let maps = entries("mcp/headers", &self.headers).chain(entries("mcp/env", &self.env));
        maps.chain(self.url.iter().map(|url| ("mcp/url".to_owned(), url)))
            .collect()
    }

    pub(super) fn check(&self) -> Result<(), Flaw> {
        ensure(
            self.url.is_some() == self.command.is_empty(),
            "mcp",
            "name one server: `url` or `command`",
        )?;
        let (unused, key) = if self.url.is_some() {
            (&self.env, "env")
        } else {
            (&self.headers, "headers")
        };
        ensure(
            unused.is_empty(),
            &format!("mcp/{key}"),
            "`headers` goes with `url`, and `env` with `command`",
        )?;
        for (pointer, template) in self.templates() {
            ensure(
                template.arguments().next().is_none(),
                &pointer,
                "a session outlives a call, so no argument fits here",
            )?;
        }
        if let Some(url) = &self.url {
            ensure(
                url.is_literal(),
                "mcp/url",
                "no placeholder may stand here; use `headers`",
            )?;
            http::check_origin(url, "mcp/url")?;
        }
        http::check_headers(&self.headers, "mcp/headers")
    }

    pub fn remote_name<'a>(&'a self, own_name: &'a str) -> &'a str {
        self.tool.as_deref().unwrap_or(own_name)
    }

    /// Whether both describe one server, whichever of its tools they name.
    pub fn shares_server_with(&self, other: &Self) -> bool {
        (&self.url, &self.headers, &self.command, &self.env)
            == (&other.url, &other.headers, &other.command, &other.env)
    }

    pub(super) async fn send(
        &self,
        request: Request<'_>,
        connections: &Connections,
    ) -> Result<Value, Failure> {
        let (target, session) = self.session(&request, connections).await?;
        let name = self.remote_name(request.tool.name()).to_owned();
        let call = CallToolRequestParams::new(name).with_arguments(request.arguments.clone());
        let answer = timeout_at(request.deadline, session.peer().call_tool(call)).await;
        let answer = answer.unwrap_or(Err(ServiceError::Timeout {
            timeout: request.tool.timeout(),
        }));
        // A session that hangs or breaks is not trusted again. It closes, and its child is killed,
        // with its last call.
        if answer
            .as_ref()
            .is_err_and(|error| !matches!(error, ServiceError::McpError(_)))
        {
            connections.mcp.0.invalidate(&target).await;
            connections.mcp.0.run_pending_tasks().await;
        }
        read(answer?, request.max_bytes())
    }

    /// The server's tools.
    pub async fn list(
        &self,
        request: Request<'_>,
        connections: &Connections,
    ) -> Result<Vec<rmcp::model::Tool>, Failure> {
        let (_, session) = self.session(&request, connections).await?;
        Ok(timeout_at(request.deadline, session.list_all_tools())
            .await
            .map_err(|_| Failure::timed_out())??)
    }

    async fn session(
        &self,
        request: &Request<'_>,
        connections: &Connections,
    ) -> Result<(Target, Session), Failure> {
        let transport = match &self.url {
            Some(url) => {
                let headers = http::render_headers(&self.headers, request)?;
                let headers = headers
                    .iter()
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .collect();
                Transport::Http {
                    url: url.prefix().to_owned(),
                    headers,
                }
            }
            None => Transport::Child {
                command: self.command.clone(),
                env: process::render_env(&self.env, request),
                folder: request.tool.folder().to_owned(),
            },
        };
        let max_bytes = request.max_bytes().max(MIN_MESSAGE_BYTES);
        let target = Target {
            tenant: request.caller.tenant.clone(),
            transport,
            max_bytes,
        };
        let sessions = &connections.mcp.0;
        match sessions.get(&target).await {
            Some(session) if !session.is_transport_closed() => return Ok((target, session)),
            Some(_) => sessions.invalidate(&target).await,
            None => {}
        }
        let (sessions, key, client) = (sessions.clone(), target.clone(), connections.http.clone());
        let starting = tokio::spawn(async move {
            sessions
                .try_get_with(key.clone(), key.connect(client))
                .await
        });
        match timeout_at(request.deadline, starting).await {
            Ok(Ok(started)) => Ok((target, started.map_err(Arc::unwrap_or_clone)?)),
            _ => Err(still_starting()),
        }
    }
}

fn still_starting() -> Failure {
    Failure::not_sent(Status::Timeout, "The tool's server did not start in time.")
}

impl Target {
    async fn connect(self, client: reqwest::Client) -> Result<Session, Failure> {
        let started = match self.transport {
            Transport::Http { url, headers } => {
                let config = StreamableHttpClientTransportConfig::with_uri(url)
                    .custom_headers(headers.into_iter().collect())
                    .max_sse_event_size(self.max_bytes)
                    .max_json_response_size(self.max_bytes);
                tokio::time::timeout(
                    START_TIMEOUT,
                    ().serve(StreamableHttpClientTransport::with_client(client, config)),
                )
                .await
            }
            Transport::Child {
                command,
                env,
                folder,
            } => {
                let child =
                    TokioChildProcess::builder(process::clean_command(&command, &env, &folder));
                let child = child
                    .stderr(std::process::Stdio::null())
                    .max_line_length(self.max_bytes);
                let (child, _) = child
                    .spawn()
                    .map_err(|error| Failure::unreachable(&error))?;
                tokio::time::timeout(START_TIMEOUT, ().serve(child)).await
            }
        };
        started
            .map_err(|_| still_starting())?
            .map(Arc::new)
            .map_err(|error| match &error {
                ClientInitializeError::TransportError { error: cause, .. } => Failure {
                    reach: Reach::NotSent,
                    ..transport_failure(&*cause.error)
                },
                _ => Failure::unreachable(&error),
            })
    }
}

fn read(result: CallToolResult, max_bytes: usize) -> Result<Value, Failure> {
    let block = |block: &rmcp::model::ContentBlock| match block.as_text() {
        Some(text) => from_text(&text.text),
        None => "[content that is not text]".into(),
    };
    let data = result
        .structured_content
        .unwrap_or_else(|| match result.content.as_slice() {
            [] => Value::Null,
            [only] => block(only),
            blocks => blocks.iter().map(block).collect(),
        });
    crate::shape::size_within(&data, max_bytes).ok_or_else(|| Failure::too_large(max_bytes))?;
    match result.is_error {
        // The protocol does not say whether the tool did anything before it failed.
        Some(true) => Err(
            Failure::unknown(Status::Rejected, "The tool reported an error.").with_details(data),
        ),
        _ => Ok(data),
    }
}

fn transport_failure(error: &(dyn std::error::Error + Send + Sync + 'static)) -> Failure {
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) if error.is_connect() => {
            Failure::unreachable(error)
        }
        Some(StreamableHttpError::HttpStatus(error)) => {
            http::refusal(error.status, error.retry_after.as_deref())
        }
        Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
            http::refusal(401, None)
        }
        Some(StreamableHttpError::ResponseBodyTooLarge { max_size }) => {
            Failure::too_large(*max_size)
        }
        _ => Failure::broke_off(),
    }
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error)
                if [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND]
                    .contains(&error.code) =>
            {
                Self::refused(Status::Rejected, "The tool refused the call.")
                    .with_details(error.message.into())
            }
            ServiceError::McpError(_) => {
                Self::unknown(Status::Failed, "The tool's server reported an error.")
            }
            ServiceError::TransportSend(error) => transport_failure(&*error.error),
            ServiceError::Timeout { .. } => Self::timed_out(),
            ServiceError::UnexpectedResponse | ServiceError::ResponseDecode { .. } => {
                Self::unknown(Status::BadReply, "The reply is not a tool's result.")
            }
            _ => Self::broke_off(),
        }
    }
}
