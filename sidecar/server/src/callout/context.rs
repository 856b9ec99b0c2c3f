//! What every step of a callout works with.

use std::sync::Arc;

use crate::generation::Generation;
use crate::sidecar::Sidecar;

/// What deciding a request may do beyond reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effects {
    /// Nothing: no tool or model is called, and no limit is spent.
    None,
    /// Tools and models are called, but no limit is spent.
    Calls,
    /// Everything, as for a client's request.
    All,
}

#[derive(Clone, Copy)]
pub struct CalloutContext<'a> {
    pub sidecar: &'a Sidecar,
    /// The generation whose bundle the filter runs, which need not be the current one.
    pub generation: &'a Arc<Generation>,
    pub traceparent: Option<&'a str>,
    pub effects: Effects,
}
