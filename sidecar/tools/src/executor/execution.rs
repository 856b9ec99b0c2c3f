//! An outcome on its way out through the executor's layers.

use serde_json::Value;

use super::breaker::BreakerState;
use crate::failure::{Delivery, Failure};
use crate::outcome::{Meta, Outcome};
use crate::status::Status;

const NANOS_PER_MILLI: u128 = 1_000_000;

/// An outcome, with what the steps around it need to know.
#[derive(Clone)]
pub(super) struct Execution {
    pub outcome: Outcome,
    /// Whether a request left for the tool.
    pub sent: bool,
    pub breaker: BreakerState,
}

impl Execution {
    pub fn answered(status: Status, data: Value) -> Self {
        Self {
            outcome: Outcome {
                status,
                data,
                meta: Meta::default(),
            },
            sent: true,
            breaker: BreakerState::Closed,
        }
    }

    pub fn without_sending(outcome: Outcome) -> Self {
        Self {
            outcome,
            sent: false,
            breaker: BreakerState::Closed,
        }
    }
}

impl From<Failure> for Execution {
    fn from(failure: Failure) -> Self {
        let status = failure.status;
        let sent = failure.delivery != Delivery::NotSent;
        let breaker = match status {
            Status::CircuitOpen => BreakerState::Open,
            _ => BreakerState::Closed,
        };
        let meta = Meta {
            retry_after_ms: failure
                .retry_after
                .map(|wait| wait.as_nanos().div_ceil(NANOS_PER_MILLI) as u64),
            ..Meta::default()
        };
        let data = failure.into_data();
        Self {
            outcome: Outcome { status, data, meta },
            sent,
            breaker,
        }
    }
}
