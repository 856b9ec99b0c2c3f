//! The signalbox command and the sidecar's HTTP API.
