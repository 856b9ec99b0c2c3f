//! The buffers and timeouts that chats need, which are larger than any proxy's defaults.

use serde_json::{Value, json};
use signalbox_compiler::Project;

/// Room in Envoy's buffer for a prompt and passages on top of the largest body.
const BUFFER_HEADROOM: usize = 1 << 20;
/// A reasoning model can be silent for minutes.
pub(super) const STREAM_IDLE_TIMEOUT: &str = "600s";
/// A mesh's routes cannot all turn their timeout off, so they get one that no reply reaches.
pub(super) const MESH_ROUTE_TIMEOUT: &str = "3600s";
/// Envoy's default of 1,024 is soon reached by streams that each last a minute.
pub(super) const MAX_OPEN_REQUESTS: u32 = 65_536;

pub(super) fn buffer_bytes(project: &Project) -> usize {
    project.policy.limits.max_body_bytes + BUFFER_HEADROOM
}

/// On HTTP/2 the window is the buffer.
pub(super) fn http2_windows(project: &Project) -> Value {
    let buffer = buffer_bytes(project);
    json!({
        "initial_stream_window_size": buffer,
        "initial_connection_window_size": 2 * buffer,
    })
}
