//! Every data-path decision, as plain Rust that knows no host, clock or socket.

#[cfg(feature = "inference")]
pub mod understand;
