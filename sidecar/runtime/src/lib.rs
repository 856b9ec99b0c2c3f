//! What every part of the sidecar needs from its process.

mod progress;

pub use progress::{LogWriter, Progress};
