//! A loop that waits for its client: to run one of the client's own tools, or to confirm a write.
//!
//! The client sees only the calls that are its to answer, under ids that name the pause. The turns
//! that it did not see are kept in the state, and are put back when its next request brings the
//! results.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::State;
use tracing::debug;

use super::calls::{CONFIRM_TOOL, CallState, PAUSE_ID_PREFIX, PendingCall, Rejection};
use super::job::Job;
use super::request::Request;
use super::stop::Stop;
use crate::digest::digest;
use crate::wire::{Dialect, ToolCall};

/// The version of [`PausedLoop`]'s stored form.
pub const FORMAT: u32 = 1;
const LIFETIME: Duration = Duration::from_secs(3_600);
const ID_RANDOM_BYTES: usize = 12;
/// In a call's id, marks a write that the client is asked to confirm.
const CONFIRMATION_MARK: char = 'w';
/// In a call's id, marks a call of the client's own tool.
const CLIENT_TOOL_MARK: char = 'c';

/// What is stored of a loop while it waits.
#[derive(Serialize, Deserialize)]
pub struct PausedLoop {
    pub format: u32,
    pub id: String,
    /// The id of the loop's first pause, which the client's history holds from then on.
    pub first_id: String,
    pub request_key: String,
    pub has_written: bool,
    /// The loop's own turns, each item as JSON.
    pub turns: Vec<String>,
    /// The calls of the last turn.
    #[serde(rename = "slots")]
    pub calls: Vec<PendingCall>,
}

impl PausedLoop {
    /// The pause that `request` answers, if it answers one.
    pub async fn find(
        state: &State,
        job: &Job,
        request: &Request,
    ) -> Result<Option<Self>, Refusal> {
        let id_key = job.dialect().result_id_key();
        let answered: Vec<_> = request
            .result_parts(id_key)
            .filter_map(|part| AnsweredCall::parse(part[id_key].as_str()?))
            .collect();
        let Some(first) = answered.first() else {
            return Ok(None);
        };
        let stored = state
            .get(&state_key(job, first.pause_id))
            .await
            .map_err(|error| {
                debug!(%error, "a paused loop cannot be read");
                Refusal::new(
                    Cause::Unavailable,
                    "the state that holds this paused loop cannot be reached",
                )
            })?;
        let paused = stored
            .and_then(|json| serde_json::from_slice::<Self>(&json).ok())
            .filter(|paused| paused.format == FORMAT);
        // Without the pause, the model would take the approval for the write's result.
        if paused.is_none() && answered.iter().any(|call| call.is_confirmation) {
            let message = "the confirmation has expired, or is not this caller's; nothing was run";
            return Err(Refusal::new(Cause::InvalidRequest, message));
        }
        Ok(paused)
    }

    pub async fn save(&self, state: &State, job: &Job) -> Result<(), Stop> {
        let json = serde_json::to_vec(self).unwrap_or_default();
        let key = state_key(job, &self.id);
        state.set(&key, &json, LIFETIME).await.map_err(cannot_pause)
    }

    /// The ids by which the client's history may refer to this loop.
    pub fn ids(&self) -> [&str; 2] {
        [&self.first_id, &self.id]
    }
}

/// Only the caller that was paused can find the pause, and only on the same route.
fn state_key(job: &Job, pause_id: &str) -> String {
    let parts = (&job.ticket.caller, job.api(), &job.route.name, pause_id);
    format!("loop-pause:{}", digest(&parts))
}

fn cannot_pause(error: impl Display) -> Stop {
    Stop::GaveUp(format!("the loop cannot be paused: {error}"))
}

/// A random id for a pause.
pub fn new_id() -> Result<String, Stop> {
    let mut random = [0; size_of::<u128>()];
    getrandom::fill(&mut random[..ID_RANDOM_BYTES]).map_err(cannot_pause)?;
    Ok(format!(
        "{PAUSE_ID_PREFIX}{:024x}",
        u128::from_le_bytes(random)
    ))
}

/// The client's id for `call`: at most 40 characters, which is OpenAI's limit.
fn client_call_id(pause_id: &str, position: usize, call: &PendingCall) -> String {
    let mark = match call.state {
        CallState::Unconfirmed(_) => CONFIRMATION_MARK,
        _ => CLIENT_TOOL_MARK,
    };
    format!("{pause_id}_{mark}{position}")
}

/// What an id from [`client_call_id`] says.
struct AnsweredCall<'r> {
    pause_id: &'r str,
    is_confirmation: bool,
}

impl<'r> AnsweredCall<'r> {
    fn parse(id: &'r str) -> Option<Self> {
        let (pause_id, suffix) = id.rsplit_once('_')?;
        pause_id.starts_with(PAUSE_ID_PREFIX).then(|| Self {
            pause_id,
            is_confirmation: suffix.starts_with(CONFIRMATION_MARK),
        })
    }
}

/// The calls that the client must answer, as its API writes them. `originals` are the same `calls`
/// as the model made them.
pub fn calls_for_client(
    dialect: &dyn Dialect,
    pause_id: &str,
    calls: &[PendingCall],
    originals: &[ToolCall],
) -> Vec<Value> {
    let mut items = Vec::new();
    for (position, (call, original)) in calls.iter().zip(originals).enumerate() {
        let id = client_call_id(pause_id, position, call);
        match &call.state {
            CallState::Unconfirmed(invocation) => {
                items.push(dialect.tool_call(&id, CONFIRM_TOOL, &json!(invocation)));
            }
            CallState::ForClient => {
                let mut item = original.item.clone();
                item[dialect.call_id_key()] = id.into();
                items.push(item);
            }
            _ => {}
        }
    }
    items
}

/// Moves on each call that waited for the client, by its result in `request`.
pub fn apply_client_results(
    dialect: &dyn Dialect,
    pause_id: &str,
    calls: &mut [PendingCall],
    request: &Request,
) -> Result<(), Refusal> {
    let id_key = dialect.result_id_key();
    for (position, call) in calls.iter_mut().enumerate() {
        if !call.waits_for_client() {
            continue;
        }
        let id = client_call_id(pause_id, position, call);
        let Some(result) = request.result_parts(id_key).find(|part| part[id_key] == id) else {
            let message = format!("the call `{id}` has no result");
            return Err(Refusal::new(Cause::InvalidRequest, message));
        };
        call.state = match &call.state {
            CallState::Unconfirmed(invocation) if is_approval(result) => {
                CallState::Ready(invocation.clone())
            }
            CallState::Unconfirmed(_) => {
                let declined =
                    Rejection::new("declined", "The user declined, and nothing was done.");
                CallState::Done(declined.to_result(dialect, &call.id))
            }
            _ => {
                let mut result = result.clone();
                result[id_key] = call.id.as_str().into();
                CallState::Done(result)
            }
        };
    }
    Ok(())
}

fn is_approval(result: &Value) -> bool {
    let content = result.get("content").unwrap_or(&result["output"]);
    let text = content
        .as_str()
        .or(content[0]["text"].as_str())
        .unwrap_or_default();
    let approves =
        serde_json::from_str::<Value>(text).is_ok_and(|answer| answer["approved"] == true);
    approves && result["is_error"] != true
}

#[cfg(test)]
mod tests {
    use super::PausedLoop;

    #[test]
    fn a_paused_loop_keeps_its_stored_form() {
        let stored = concat!(
            r#"{"format":1,"id":"sbx_2","first_id":"sbx_1","request_key":"k","has_written":true,"#,
            r#""turns":["{}"],"slots":["#,
            r#"{"id":"a","standing":{"Ready":{"steps":[{"id":"s","tool":"t","arguments":{}}]}}},"#,
            r#"{"id":"b","standing":{"Unconfirmed":{"tool":"t","arguments":{"n":1}}}},"#,
            r#"{"id":"c","standing":"Clients"},"#,
            r#"{"id":"d","standing":{"Mistaken":{"role":"tool"}}},"#,
            r#"{"id":"e","standing":{"Done":{"role":"tool"}}}]}"#,
        );
        let paused: PausedLoop = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&paused).unwrap(), stored);
    }
}
