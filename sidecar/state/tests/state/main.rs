//! The state, on paused time in process and against a real `redis-server`.

mod contract;
mod memory_budget;
mod outage;
mod redis;

use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(50);
