//! All that the filter and the sidecar share on the wire.
