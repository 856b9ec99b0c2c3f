//! An MCP server, at `/mcp`, for the caller's tools and knowledge bases.
//!
//! It keeps no sessions: each request is served as whoever sent it, by any replica.

mod search;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::any;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use signalbox_tools::{Call, Status};

use self::search::SearchTool;
use super::extract::SidecarState;
use super::principal::Principal;
use crate::sidecar::Sidecar;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new().route("/mcp", any(serve))
}

async fn serve(
    State(sidecar): SidecarState,
    principal: Principal,
    request: Request,
) -> impl IntoResponse {
    let server = Arc::new(McpServer { sidecar, principal });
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

/// Serves one request.
struct McpServer {
    sidecar: Arc<Sidecar>,
    principal: Principal,
}

impl ServerHandler for McpServer {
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
        let registry = &self.principal.generation.project.tools;
        let mut tools = Vec::new();
        for tool in registry.tools().filter(|tool| tool.is_usable_by(&caller)) {
            let hints = ToolAnnotations::new()
                .read_only(!tool.writes())
                .idempotent(tool.is_idempotent());
            tools.push(definition(
                tool.name().into(),
                tool.description().into(),
                tool.parameters(),
                hints,
            ));
        }
        let schema = search::input_schema();
        for search in SearchTool::granted_to(&self.principal) {
            let hints = ToolAnnotations::new().read_only(true).idempotent(true);
            let description = search.description();
            tools.push(definition(search.name, description, &schema, hints));
        }
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let search = SearchTool::granted_to(&self.principal).find(|tool| tool.name == request.name);
        let result = if let Some(search) = search {
            search.call(&self.sidecar, &self.principal, arguments).await
        } else {
            let key = context.meta.get("idempotency_key").and_then(Value::as_str);
            let call = Call {
                idempotency_key: key.map(str::to_owned),
                ..Call::new(request.name, arguments)
            };
            let caller = self.principal.tool_caller();
            self.sidecar.executor.call(call, &caller).await.for_model()
        };
        let status = &result["status"];
        if status == Status::Ok.as_str() || status == Status::Pending.as_str() {
            Ok(CallToolResult::structured(result).into())
        } else {
            Ok(CallToolResult::structured_error(result).into())
        }
    }
}

fn definition(name: String, description: String, schema: &Value, hints: ToolAnnotations) -> Tool {
    let schema = schema.as_object().cloned().unwrap_or_default();
    let mut tool = Tool::new(name, description, schema);
    tool.annotations = Some(hints);
    tool
}
