//! All that the filter and the sidecar share on the wire.

pub mod understand;
