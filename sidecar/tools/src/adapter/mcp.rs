//! Calls a tool of an MCP server, over Streamable HTTP or a child's standard streams.

mod error;
mod session;

use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock};
use serde_json::Value;
use tokio::time::timeout_at;

use self::session::SessionKey;
pub(super) use self::session::Sessions;
use super::decode::from_text;
use super::{Connections, Reply, Request};
use crate::descriptor::mcp::Mcp;
use crate::failure::Failure;
use crate::json::size_within;
use crate::status::Status;

pub(super) async fn send(
    config: &Mcp,
    request: Request<'_>,
    connections: &Connections,
) -> Result<Reply, Failure> {
    let key = SessionKey::new(config, &request)?;
    let session = connections
        .mcp
        .get(&key, &connections.http, request.deadline)
        .await?;
    let name = config.remote_name(request.tool.name()).to_owned();
    let call = CallToolRequestParams::new(name).with_arguments(request.arguments.clone());
    let failure = match timeout_at(request.deadline, session.peer().call_tool(call)).await {
        Ok(Ok(result)) => return read_result(result, request.max_bytes()).map(Reply::Done),
        Ok(Err(error @ ServiceError::McpError(_))) => return Err(error.into()),
        Ok(Err(error)) => error.into(),
        Err(_) => Failure::timed_out(),
    };
    // A session that hangs or breaks is not trusted again.
    tracing::debug!(tool = request.tool.name(), status = %failure.status, "closing an MCP session");
    connections.mcp.evict(&key).await;
    Err(failure)
}

/// The server's tools.
pub(crate) async fn list_tools(
    config: &Mcp,
    request: Request<'_>,
    connections: &Connections,
) -> Result<Vec<rmcp::model::Tool>, Failure> {
    let key = SessionKey::new(config, &request)?;
    let session = connections
        .mcp
        .get(&key, &connections.http, request.deadline)
        .await?;
    match timeout_at(request.deadline, session.list_all_tools()).await {
        Ok(tools) => Ok(tools?),
        Err(_) => Err(Failure::timed_out()),
    }
}

fn read_result(result: CallToolResult, max_bytes: usize) -> Result<Value, Failure> {
    let data = match (result.structured_content, result.content.as_slice()) {
        (Some(structured), _) => structured,
        (None, []) => Value::Null,
        (None, [only]) => read_block(only),
        (None, blocks) => blocks.iter().map(read_block).collect(),
    };
    if size_within(&data, max_bytes).is_none() {
        return Err(Failure::too_large(max_bytes));
    }
    if result.is_error == Some(true) {
        // The protocol does not say whether the tool did anything before it failed.
        let failure = Failure::unknown(Status::Rejected, "The tool reported an error.");
        return Err(failure.with_details(data));
    }
    Ok(data)
}

fn read_block(block: &ContentBlock) -> Value {
    match block.as_text() {
        Some(content) => from_text(&content.text),
        None => "[content that is not text]".into(),
    }
}
