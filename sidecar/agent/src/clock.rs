//! The time of day.

use std::time::{Duration, SystemTime};

/// Now, in seconds since 1970.
pub fn now() -> u64 {
    since_epoch().as_secs()
}

/// Now, in milliseconds since 1970.
pub fn now_ms() -> u64 {
    since_epoch().as_millis() as u64
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
