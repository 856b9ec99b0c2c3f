//! What the loop needs to know of the three APIs' replies. Whatever it does not know of passes
//! through.

mod chat;
mod json;
mod messages;
mod relay;
mod responses;
pub mod sse;
pub mod usage;

use serde_json::Value;
use signalbox_protocol::policy::Api;

pub use self::relay::Relay;

/// One whole reply of a model.
#[derive(Debug, Default)]
pub struct Turn {
    /// The reply as the API gives it without a stream.
    pub reply: Value,
    /// What the model said.
    pub text: String,
    /// Its reasoning, as far as a client can read it.
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    /// The reply as items of the next request's conversation.
    pub items: Vec<Value>,
    /// Whether the model stopped of its own accord, with nothing left to call.
    pub is_finished: bool,
}

/// A model's call of a tool.
#[derive(Debug)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON, unless the model made a mistake. Absent for a kind of tool that only clients have.
    pub arguments: Option<String>,
    /// The call as the API writes it.
    pub item: Value,
}

/// One API's shapes.
pub trait Dialect: Sync {
    /// The key that holds a call's id in the call.
    fn call_id_key(&self) -> &'static str;

    /// The key that holds a call's id in its result.
    fn result_id_key(&self) -> &'static str;

    /// An entry of `tools`, from `{name, description, parameters}`.
    fn tool_definition(&self, function: Value) -> Value;

    /// A call that Signalbox itself makes of the client.
    fn tool_call(&self, id: &str, name: &str, arguments: &Value) -> Value;

    /// The result of one call.
    fn tool_result(&self, id: &str, content: String, is_error: bool) -> Value;

    /// The items of a conversation that carry one turn's results.
    fn result_items(&self, results: Vec<Value>) -> Vec<Value> {
        results
    }

    /// Adds a stream's event to `reply`, and says whether the event ends the reply.
    fn merge_event(&self, reply: &mut Value, event: &Value) -> bool;

    /// `None` when `reply` is not a reply of this API.
    fn read_turn(&self, reply: Value) -> Option<Turn>;

    /// Makes `calls` the only calls in `reply`.
    fn replace_calls(&self, reply: &mut Value, calls: &[Value]);

    /// Passes an event on to the client, unless it is part of a call or ends the reply.
    fn forward_event(&self, relay: &mut Relay, event: Value);

    /// Ends the client's stream with `calls` and with the end of `reply`.
    fn finish_stream(&self, relay: &mut Relay, reply: Value, calls: Vec<Value>);
}

pub fn dialect(api: Api) -> &'static dyn Dialect {
    match api {
        Api::Chat => &chat::Chat,
        Api::Responses => &responses::Responses,
        Api::Messages => &messages::Messages,
    }
}
