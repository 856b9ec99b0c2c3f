//! An MCP server, at `/mcp`, for the caller's tools and knowledge bases.
//!
//! It keeps no sessions: each request is served as whoever sent it, by any replica.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::any;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::{Value, json};
use signalbox_knowledge::{KnowledgeBase, Query, RetrievalOptions};
use signalbox_tools::{Call, Status};

use super::{Principal, Shared};
use crate::sidecar::Sidecar;

const DEFAULT_PASSAGES: usize = 5;
const MAX_PASSAGES: usize = 20;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new().route("/mcp", any(serve))
}

async fn serve(
    State(sidecar): Shared,
    principal: Principal,
    request: Request,
) -> impl IntoResponse {
    let server = Arc::new(Server { sidecar, principal });
    // The check of `Host` guards servers that ask for no token, and would refuse every name in a
    // mesh.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    let sessions = Arc::new(NeverSessionManager::default());
    StreamableHttpService::new(move || Ok(Arc::clone(&server)), sessions, config)
        .handle(request)
        .await
}

struct Server {
    sidecar: Arc<Sidecar>,
    principal: Principal,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    query: String,
    k: Option<usize>,
}

impl Server {
    /// Each granted knowledge base, with the name of the tool that searches it. A descriptor keeps
    /// its name.
    fn searches(&self) -> impl Iterator<Item = (String, &str, &Arc<KnowledgeBase>)> {
        let generation = &self.principal.generation;
        let granted = generation
            .knowledge
            .iter()
            .filter(|(name, _)| self.principal.grants().knowledge(name).is_ok());
        let named = granted.map(|(name, base)| (format!("search_{name}"), name.as_str(), base));
        named.filter(|(tool, ..)| generation.project.tools.get(tool).is_none())
    }

    async fn search(
        &self,
        base: &KnowledgeBase,
        arguments: Value,
    ) -> Result<Value, (Status, String)> {
        let invalid = |cause: String| (Status::InvalidArguments, cause);
        let Search { query, k } =
            serde_json::from_value(arguments).map_err(|error| invalid(error.to_string()))?;
        let k = k.unwrap_or(DEFAULT_PASSAGES);
        if !(1..=MAX_PASSAGES).contains(&k) {
            return Err(invalid(format!(
                "`k` is {k}; expected 1 to {MAX_PASSAGES}."
            )));
        }
        let (snapshot, tenant) = (base.current(), self.principal.caller.tenant.clone());
        let version = snapshot.version().to_owned();
        let search = move || {
            let options = RetrievalOptions {
                k,
                ..RetrievalOptions::default()
            };
            snapshot.passages(&Query {
                tenant: tenant.as_deref(),
                ..Query::new(&query, &options)
            })
        };
        let hits = self
            .sidecar
            .compute(search)
            .await
            .map_err(|refusal| (Status::Overloaded, refusal.message))?;
        let hits = hits.map_err(|error| {
            tracing::error!("a search over MCP failed: {error}");
            (
                Status::Unavailable,
                "The knowledge base cannot be searched.".to_owned(),
            )
        })?;
        let hits = hits
            .iter()
            .map(|hit| json!({"doc_id": hit.doc_id, "chunk_id": hit.chunk_id, "score": hit.score, "text": hit.text}));
        Ok(json!({"version": version, "hits": hits.collect::<Value>()}))
    }
}

fn describe(
    name: String,
    description: String,
    schema: &Value,
    writes: bool,
    idempotent: bool,
) -> Tool {
    let mut tool = Tool::new(
        name,
        description,
        schema.as_object().cloned().unwrap_or_else(JsonObject::new),
    );
    tool.annotations = Some(
        ToolAnnotations::new()
            .read_only(!writes)
            .idempotent(idempotent),
    );
    tool
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("signalbox", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let caller = self.principal.tool_caller();
        let usable = self
            .principal
            .generation
            .project
            .tools
            .tools()
            .filter(|tool| tool.is_usable_by(&caller));
        let tools = usable.map(|tool| {
            describe(
                tool.name().into(),
                tool.description().into(),
                tool.parameters(),
                tool.writes(),
                tool.is_idempotent(),
            )
        });
        let schema = json!({
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "A question or keywords"},
                "k": {"type": "integer", "minimum": 1, "maximum": MAX_PASSAGES, "default": DEFAULT_PASSAGES},
            },
            "required": ["query"],
        });
        let searches = self.searches().map(|(tool, base, _)| {
            describe(
                tool,
                format!("Find the passages of the knowledge base `{base}` that bear on a query."),
                &schema,
                false,
                true,
            )
        });
        Ok(ListToolsResult::with_all_items(
            tools.chain(searches).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let search = self.searches().find(|(tool, ..)| *tool == request.name);
        let result = match search {
            Some((.., base)) => match self.search(base, arguments).await {
                Ok(data) => json!({"status": Status::Ok, "data": data}),
                Err((status, error)) => json!({"status": status, "data": {"error": error}}),
            },
            None => {
                let idempotency_key = context
                    .meta
                    .get("idempotency_key")
                    .and_then(Value::as_str)
                    .map(str::to_owned);
                let call = Call {
                    idempotency_key,
                    ..Call::new(request.name, arguments)
                };
                self.sidecar
                    .executor
                    .call(call, &self.principal.tool_caller())
                    .await
                    .for_model()
            }
        };
        let went_well = [Status::Ok, Status::Pending]
            .iter()
            .any(|status| result["status"] == status.as_str());
        Ok(if went_well {
            CallToolResult::structured(result)
        } else {
            CallToolResult::structured_error(result)
        }
        .into())
    }
}
