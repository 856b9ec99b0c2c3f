//! What the loop needs to know of the three APIs' replies. Whatever it does not know of passes
//! through.

mod chat;
mod messages;
mod responses;
pub mod sse;

use serde_json::Value;
use signalbox_protocol::policy::Api;

/// One whole reply of a model.
#[derive(Debug, Default)]
pub struct Turn {
    /// The reply as the API gives it without a stream.
    pub whole: Value,
    /// What the model said.
    pub text: String,
    /// Its reasoning, as far as a client can read it.
    pub thoughts: String,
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
    /// The keys that hold a call's id, in the call and in its result.
    fn id_keys(&self) -> (&'static str, &'static str);
    /// An entry of `tools`, from `{name, description, parameters}`.
    fn definition(&self, function: Value) -> Value;
    /// A call that Signalbox itself makes of the client.
    fn call(&self, id: &str, name: &str, arguments: &Value) -> Value;
    /// The result of one call.
    fn result(&self, id: &str, content: String, is_error: bool) -> Value;
    /// The items of a conversation that carry one turn's results.
    fn carry(&self, results: Vec<Value>) -> Vec<Value> {
        results
    }
    /// Adds a stream's event to `whole`, and says whether the event ends the reply.
    fn assemble(&self, whole: &mut Value, event: &Value) -> bool;
    /// `None` when `whole` is not a reply of this API.
    fn read(&self, whole: Value) -> Option<Turn>;
    /// Makes `calls` the only calls in `whole`.
    fn leave_calls(&self, whole: &mut Value, calls: &[Value]);
    /// Passes an event on to the client, unless it is part of a call or ends the reply.
    fn relay(&self, relay: &mut Relay, event: Value);
    /// Ends the client's stream with `calls` and with the end of `whole`.
    fn finish(&self, relay: &mut Relay, whole: Value, calls: Vec<Value>);
}

pub fn dialect(api: Api) -> &'static dyn Dialect {
    match api {
        Api::Chat => &chat::Chat,
        Api::Responses => &responses::Responses,
        Api::Messages => &messages::Messages,
    }
}

/// Joins the streams of several turns into what a client reads as one reply.
#[derive(Debug, Default)]
pub struct Relay {
    /// Events that wait to be sent.
    pub pending: String,
    /// Whether a Chat client asked for the usage in a chunk of its own.
    wants_usage_chunk: bool,
    /// Whether some of the present turn has been passed on, so that no other can take its place.
    pub is_mid_turn: bool,
    /// The id under which the reply was opened.
    pub id: Option<Value>,
    /// The present turn's `response.created`, until the turn shows something.
    opening: Option<Value>,
    /// The present turn's blocks that the client sees, by the model's numbers.
    shown: Vec<Value>,
    /// How many blocks earlier turns showed.
    earlier: usize,
    /// When text was last passed on, if ever.
    text: Option<Spoken>,
    /// The finished items, which a Responses stream repeats at its end.
    output: Vec<Value>,
    events: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Spoken {
    ThisTurn,
    Earlier,
}

impl Relay {
    pub fn new(wants_usage_chunk: bool) -> Self {
        Self {
            wants_usage_chunk,
            ..Self::default()
        }
    }

    pub fn end_turn(&mut self) {
        self.earlier += std::mem::take(&mut self.shown).len();
        self.text = self.text.and(Some(Spoken::Earlier));
        self.is_mid_turn = false;
    }

    fn send(&mut self, event: &Value) {
        self.events += 1;
        self.pending.push_str(&sse::frame(event));
    }

    /// The client's number for the model's block `index`, if the client sees that block.
    fn place(&self, index: &Value) -> Option<usize> {
        self.shown
            .iter()
            .rposition(|shown| shown == index)
            .map(|position| self.earlier + position)
    }

    fn done(&mut self) {
        self.pending.push_str("data: [DONE]\n\n");
    }
}

/// Adds each count in `usage` to the same one in `sum`.
pub fn add_usage(sum: &mut Value, usage: &Value) {
    match (sum, usage) {
        (Value::Object(sums), Value::Object(counts)) => {
            counts.iter().for_each(|(name, count)| {
                add_usage(sums.entry(name).or_insert(Value::Null), count)
            });
        }
        (_, Value::Null) => {}
        (sum, count) => {
            *sum = sum
                .as_u64()
                .zip(count.as_u64())
                .map_or_else(|| count.clone(), |(a, b)| a.saturating_add(b).into());
        }
    }
}

/// The tokens that `usage` says were read and written.
pub fn tokens_in(usage: &Value) -> Option<u64> {
    let names = [
        "prompt_tokens",
        "completion_tokens",
        "input_tokens",
        "output_tokens",
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
    ];
    names
        .iter()
        .filter_map(|name| usage[name].as_u64())
        .reduce(u64::saturating_add)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The member `key`. Unlike indexing, this cannot panic on what a server sent: any other value
/// becomes an object.
fn member<'v>(object: &'v mut Value, key: &str) -> &'v mut Value {
    if !object.is_object() {
        *object = Value::Object(Default::default());
    }
    &mut object[key]
}

/// As [`member`], for a member that is a list.
fn items<'v>(object: &'v mut Value, key: &str) -> &'v mut Vec<Value> {
    let value = member(object, key);
    if !value.is_array() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().expect("it was just made a list")
}

/// Adds a fragment to a string. Any other value but null replaces what is there.
fn extend(whole: &mut Value, fragment: &Value) {
    match (whole, fragment) {
        (Value::String(whole), Value::String(fragment)) => whole.push_str(fragment),
        (_, Value::Null) => {}
        (whole, other) => *whole = other.clone(),
    }
}

/// Copies the members of `from` that are not null.
fn overlay(onto: &mut Value, from: &Value) {
    for (key, value) in from
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        *member(onto, key) = value.clone();
    }
}

/// Takes the text of a call's arguments. Servers refuse a history that holds broken ones, so those
/// become `{}`.
fn take_arguments(arguments: &mut Value) -> String {
    let written = match &*arguments {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let is_object = serde_json::from_str::<Value>(&written).is_ok_and(|parsed| parsed.is_object());
    *arguments = if is_object { written.as_str() } else { "{}" }.into();
    written
}
