//! The state that a sidecar has only while it serves, and that one-off commands do without.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;

use crate::decisions::Decisions;
use crate::rollout::Rollout;
use crate::sidecar::Sidecar;

/// What operators inspect and control in a serving sidecar.
pub struct Operations {
    pub decisions: Decisions,
    pub rollout: Rollout,
    /// Set at shutdown, so that the readiness probe fails.
    pub is_draining: AtomicBool,
}

impl Operations {
    pub async fn start(sidecar: &Sidecar) -> Result<Arc<Self>> {
        let rollout = Rollout::join(sidecar).await;
        let decisions = Decisions::from_environment()?;
        Ok(Arc::new(Self {
            decisions,
            rollout,
            is_draining: AtomicBool::new(false),
        }))
    }
}
