//! Why a loop ends without a model's answer, and what the client is then told.

use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::reply::Reply;

const DO_NOT_REPEAT: &str = "a tool that writes has run, so do not repeat the request";

#[derive(Debug)]
pub enum Stop {
    /// Another upstream, or the route's fallback reply, might do better.
    Outage(Reply),
    /// The request is at fault.
    Refused(Reply),
    /// The loop reached one of its limits.
    GaveUp(String),
}

impl Stop {
    pub fn from_refusal(api: Api, refusal: &Refusal) -> Self {
        let reply = Reply::refusal(api, refusal);
        if refusal.cause == Cause::Unavailable {
            Self::Outage(reply)
        } else {
            Self::Refused(reply)
        }
    }

    /// The loop has used up its `resource`, such as its steps.
    pub fn limit_of(resource: &str) -> Self {
        Self::GaveUp(format!("the loop reached its limit of {resource}"))
    }

    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Outage(_))
    }

    /// The client's error. After a write, it is never one that a client would retry.
    pub fn into_reply(self, api: Api, has_written: bool) -> Reply {
        let message = match self {
            Self::GaveUp(reason) if has_written => format!("{reason}; {DO_NOT_REPEAT}"),
            Self::GaveUp(reason) => reason,
            Self::Outage(reply) | Self::Refused(reply) if has_written => {
                format!(
                    "the loop ended with status {}; {DO_NOT_REPEAT}",
                    reply.status
                )
            }
            Self::Outage(reply) | Self::Refused(reply) => return reply,
        };
        Reply::refusal(api, &Refusal::new(Cause::NoAnswer, message))
    }
}
