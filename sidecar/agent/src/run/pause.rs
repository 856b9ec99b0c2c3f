//! A loop that waits for its client: to run one of the client's own tools, or to confirm a write.
//!
//! The client sees only the calls that are its to answer, under ids that name the pause. The turns
//! that it did not see are kept in the state, and are put back when its next request brings the
//! results.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::State;

use super::calls::Work;
use super::transcript::{Cut, Request};
use super::{Job, Run, Stop};
use crate::wire::{self, Turn};

/// The call with which a client is asked to confirm a write.
pub const CONFIRM_TOOL: &str = "signalbox_confirm";
pub const ID_PREFIX: &str = "sbx_";
const LIFETIME: Duration = Duration::from_secs(3_600);
const FORMAT: u32 = 1;

/// One call of a turn.
#[derive(Debug, Serialize, Deserialize)]
pub struct Slot {
    /// The model's id for it.
    pub id: String,
    pub standing: Standing,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Standing {
    Ready(Work),
    Unconfirmed(Work),
    /// The tool is the client's own.
    Clients,
    /// With the result that tells the model of its mistake.
    Mistaken(Value),
    Done(Value),
}

impl Slot {
    pub fn waits(&self) -> bool {
        matches!(self.standing, Standing::Unconfirmed(_) | Standing::Clients)
    }

    pub fn is_mistake(&self) -> bool {
        matches!(self.standing, Standing::Mistaken(_))
    }

    pub fn result(self) -> Option<Value> {
        if let Standing::Mistaken(result) | Standing::Done(result) = self.standing {
            Some(result)
        } else {
            None
        }
    }

    /// The client's id for it: at most 40 characters, which is OpenAI's limit.
    fn shown_id(&self, pause: &str, position: usize) -> String {
        let kind = if matches!(self.standing, Standing::Unconfirmed(_)) {
            'w'
        } else {
            'c'
        };
        format!("{pause}_{kind}{position}")
    }
}

#[derive(Serialize, Deserialize)]
pub struct Paused {
    format: u32,
    id: String,
    first_id: String,
    request_key: String,
    pub has_written: bool,
    turns: Vec<String>,
    slots: Vec<Slot>,
}

/// Only the caller that was paused can find the pause, and only on the same route.
fn key(job: &Job, id: &str) -> String {
    format!(
        "loop-pause:{}",
        crate::digest(&(&job.ticket.caller, job.ticket.api, &job.route.name, id))
    )
}

/// The parts of the request's last messages: a message itself, or in Messages its blocks.
fn parts<'r>(request: &'r Request, id_key: &'static str) -> impl Iterator<Item = &'r Value> {
    request
        .answers
        .iter()
        .flat_map(move |message| match message["content"].as_array() {
            Some(blocks) if message[id_key].is_null() => blocks.as_slice(),
            _ => std::slice::from_ref(message),
        })
}

fn approves(result: &Value) -> bool {
    let content = result.get("content").unwrap_or(&result["output"]);
    let text = content
        .as_str()
        .or(content[0]["text"].as_str())
        .unwrap_or_default();
    serde_json::from_str::<Value>(text).is_ok_and(|answer| answer["approved"] == true)
        && result["is_error"] != true
}

impl Paused {
    /// The pause that `request` answers, if it answers one.
    pub async fn find(
        state: &State,
        job: &Job,
        request: &Request,
    ) -> Result<Option<Self>, Refusal> {
        let (_, id_key) = wire::dialect(job.ticket.api).id_keys();
        let ids = parts(request, id_key).filter_map(|part| part[id_key].as_str()?.rsplit_once('_'));
        let ids: Vec<_> = ids
            .filter(|(pause, _)| pause.starts_with(ID_PREFIX))
            .collect();
        let Some((id, _)) = ids.first() else {
            return Ok(None);
        };
        let unavailable = |_| {
            Refusal::new(
                Cause::Unavailable,
                "the state that holds this paused loop cannot be reached",
            )
        };
        let stored = state.get(&key(job, id)).await.map_err(unavailable)?;
        match stored
            .and_then(|json| serde_json::from_slice::<Self>(&json).ok())
            .filter(|it| it.format == FORMAT)
        {
            // The model would take the approval for the write's result.
            None if ids.iter().any(|(_, call)| call.starts_with('w')) => {
                let message =
                    "the confirmation has expired, or is not this caller's; nothing was run";
                Err(Refusal::new(Cause::InvalidRequest, message))
            }
            paused => Ok(paused),
        }
    }

    pub fn ids(&self) -> [&str; 2] {
        [&self.first_id, &self.id]
    }
}

impl Run {
    /// The calls of `turn` that the client must answer. Whatever it will not see is kept for its
    /// next request.
    pub(super) async fn pause(
        &mut self,
        turn: &Turn,
        slots: Vec<Slot>,
    ) -> Result<Vec<Value>, Stop> {
        let are_all_clients = slots
            .iter()
            .all(|slot| matches!(slot.standing, Standing::Clients));
        if slots.is_empty() || (are_all_clients && self.transcript.turns.is_empty()) {
            return Ok(turn.calls.iter().map(|call| call.item.clone()).collect());
        }
        let cannot_pause =
            |why: &dyn std::fmt::Display| Stop::GaveUp(format!("the loop cannot be paused: {why}"));
        let mut random = [0; 16];
        getrandom::fill(&mut random[..12]).map_err(|error| cannot_pause(&error))?;
        let id = format!("{ID_PREFIX}{:024x}", u128::from_le_bytes(random));
        let shown =
            slots
                .iter()
                .zip(&turn.calls)
                .enumerate()
                .filter_map(|(position, (slot, call))| {
                    let shown_id = slot.shown_id(&id, position);
                    match &slot.standing {
                        Standing::Unconfirmed(work) => {
                            Some(self.dialect.call(&shown_id, CONFIRM_TOOL, &json!(work)))
                        }
                        Standing::Clients => {
                            let mut item = call.item.clone();
                            item[self.dialect.id_keys().0] = shown_id.into();
                            Some(item)
                        }
                        _ => None,
                    }
                });
        let shown = shown.collect();
        self.transcript.extend(turn.items.clone());
        let paused = Paused {
            format: FORMAT,
            first_id: self.first_pause.take().unwrap_or_else(|| id.clone()),
            request_key: self.request_key.clone(),
            has_written: self.has_written,
            turns: std::mem::take(&mut self.transcript.turns),
            id,
            slots,
        };
        let json = serde_json::to_vec(&paused).unwrap_or_default();
        self.loops
            .state
            .set(&key(&self.job, &paused.id), &json, LIFETIME)
            .await
            .map_err(|error| cannot_pause(&error))?;
        Ok(shown)
    }

    /// Puts back what the pause kept, takes the client's results, and runs the writes that it
    /// approved.
    pub(super) async fn resume(
        &mut self,
        paused: Paused,
        cut: Cut,
        request: &Request,
    ) -> Result<(), Stop> {
        let Paused {
            id,
            first_id,
            request_key,
            turns,
            mut slots,
            ..
        } = paused;
        (self.first_pause, self.request_key) = (Some(first_id), request_key);
        self.transcript.turns = if cut.holds_calls { turns } else { Vec::new() };
        let (_, id_key) = self.dialect.id_keys();
        for (position, slot) in slots
            .iter_mut()
            .enumerate()
            .filter(|(_, slot)| slot.waits())
        {
            let shown_id = slot.shown_id(&id, position);
            let Some(result) = parts(request, id_key).find(|part| part[id_key] == shown_id) else {
                return Err(self.refusal(&Refusal::new(
                    Cause::InvalidRequest,
                    format!("the call `{shown_id}` has no result"),
                )));
            };
            slot.standing = match &slot.standing {
                Standing::Unconfirmed(work) if approves(result) => Standing::Ready(work.clone()),
                Standing::Unconfirmed(_) => Standing::Done(self.failure(
                    &slot.id,
                    "declined",
                    "The user declined, and nothing was done.",
                )),
                _ => {
                    let mut result = result.clone();
                    result[id_key] = slot.id.as_str().into();
                    Standing::Done(result)
                }
            };
        }
        let results = self.work(slots).await.into_iter().filter_map(Slot::result);
        let remarks = parts(request, id_key)
            .filter(|part| part[id_key].is_null())
            .cloned();
        self.transcript
            .extend(self.dialect.carry(results.chain(remarks).collect()));
        Ok(())
    }
}
