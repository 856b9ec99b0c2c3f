//! The states of a chat request.

use std::mem;

use signalbox_protocol::report::Settlement;

use super::response::Response;
use crate::exchange::Forward;
use crate::head::Head;
use crate::plugin::holder::HeldRequest;

/// Where a chat request is on its way.
///
/// ```text
/// Receiving -> Deciding ----------------> Forwarded or Answered -> Responding -> Done
///               |    ^
///               v    |
///              Calling (-> Deferred)
/// ```
///
/// In shadow mode a request is `Forwarded` as soon as its headers have come. From any state,
/// Envoy's own error leads to `Responding`, and a client that leaves leads to `Done`.
pub enum State {
    /// Envoy is buffering the body.
    Receiving(Inbound),
    /// All of the request has come. It stays here between callbacks only while it waits for its
    /// holder or for the first bundle.
    Deciding(Inbound),
    /// The sidecar has been asked.
    Calling {
        inbound: Inbound,
        /// What the callout carried, in case it fails.
        charges: Settlement,
    },
    /// The new body is longer than the old one, so the root context must put it in place.
    Deferred { inbound: Inbound, forward: Forward },
    /// The request is on its way to the upstream.
    Forwarded,
    /// The filter has answered the request itself.
    Answered,
    /// The response's headers have gone to the client.
    Responding(Response),
    /// The stream has ended.
    Done,
}

/// A request that Envoy still holds.
pub struct Inbound {
    /// The request's headers, until there is a bundle and its exchange takes them.
    pub headers: Head,
    /// How much of the body has come.
    pub body_size: usize,
    /// Whether the client's `content-length` is still there, which spares a host call.
    pub has_content_length: bool,
    /// In a pair, present once the holder has paused.
    pub held: Option<HeldRequest>,
}

impl State {
    /// The request, while it has been neither forwarded nor answered.
    pub fn inbound(&self) -> Option<&Inbound> {
        match self {
            Self::Receiving(inbound)
            | Self::Deciding(inbound)
            | Self::Calling { inbound, .. }
            | Self::Deferred { inbound, .. } => Some(inbound),
            Self::Forwarded | Self::Answered | Self::Responding(_) | Self::Done => None,
        }
    }

    /// Whether the request was sent on to its upstream.
    pub fn was_forwarded(&self) -> bool {
        match self {
            Self::Forwarded => true,
            Self::Responding(response) => response.was_forwarded,
            _ => false,
        }
    }

    /// `Receiving` to `Deciding`.
    pub fn finish_receiving(&mut self) {
        *self = match self.take() {
            Self::Receiving(inbound) => Self::Deciding(inbound),
            other => other,
        };
    }

    /// `Deciding` to `Calling`.
    pub fn start_call(&mut self, charges: Settlement) {
        *self = match self.take() {
            Self::Deciding(inbound) => Self::Calling { inbound, charges },
            other => other,
        };
    }

    /// `Calling` to `Deciding`. Returns what the callout carried.
    pub fn finish_call(&mut self) -> Option<Settlement> {
        match self.take() {
            Self::Calling { inbound, charges } => {
                *self = Self::Deciding(inbound);
                Some(charges)
            }
            other => {
                *self = other;
                None
            }
        }
    }

    /// `Deciding` to `Deferred`.
    pub fn defer(&mut self, forward: Forward) {
        *self = match self.take() {
            Self::Deciding(inbound) => Self::Deferred { inbound, forward },
            other => other,
        };
    }

    /// `Deferred` to `Deciding`. Returns what was deferred.
    pub fn take_deferred(&mut self) -> Option<Forward> {
        match self.take() {
            Self::Deferred { inbound, forward } => {
                *self = Self::Deciding(inbound);
                Some(forward)
            }
            other => {
                *self = other;
                None
            }
        }
    }

    /// `Deciding` to `Forwarded`. Returns the request that Envoy held.
    pub fn forward(&mut self) -> Option<Inbound> {
        match self.take() {
            Self::Deciding(inbound) => {
                *self = Self::Forwarded;
                Some(inbound)
            }
            other => {
                *self = other;
                None
            }
        }
    }

    /// Any state to `Done`. Returns that state.
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::Done)
    }
}
