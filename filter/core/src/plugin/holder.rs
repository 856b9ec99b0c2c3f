//! The second instance of a pair, which holds a request's headers while the first reads its body.
//!
//! The reader marks a chat and lets its headers through. The holder pauses on them, which keeps
//! them editable, and leaves a [`HeldRequest`] in a property. Once the reader has released the
//! body, it sends the header edits to the holder. They travel by queue and not by property, because
//! they can hold a key and properties can be logged.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::host_ext::HostExt;
use crate::exchange::HeaderEdit;
use crate::host::{Action, ContextId, HeaderMap, Host, QueueId};

const READER_PROPERTY: &str = "signalbox_reader";
const HOLDER_PROPERTY: &str = "signalbox_holder";

/// Asks a later holder to pause the current request.
pub fn request_hold(host: &impl Host) {
    // The body's length is not known until it has been patched.
    host.remove_header(HeaderMap::Request, "content-length");
    host.set_property(READER_PROPERTY, b"1");
}

/// The reader's handle on a request whose headers a holder has paused.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HeldRequest {
    queue: QueueId,
    context: ContextId,
}

/// The reader's message to the holder.
#[derive(Serialize, Deserialize)]
struct Release {
    context: ContextId,
    edits: Vec<HeaderEdit>,
}

impl HeldRequest {
    /// The handle on the current request, once its holder has paused.
    pub fn current(host: &impl Host) -> Option<Self> {
        postcard::from_bytes(&host.property(&[HOLDER_PROPERTY])?).ok()
    }

    /// Has the holder edit the headers and resume, after the current callback has returned.
    pub fn release(self, host: &impl Host, edits: Vec<HeaderEdit>) {
        let release = Release {
            context: self.context,
            edits,
        };
        let message = postcard::to_stdvec(&release).unwrap_or_default();
        host.enqueue(self.queue, &message);
    }
}

/// An instance with the role `holder`.
pub struct Holder<H> {
    host: H,
    queue: QueueId,
    /// Streams that are paused and have not been answered.
    held: RefCell<BTreeSet<ContextId>>,
}

impl<H: Host> Holder<H> {
    pub fn new(host: H, queue: QueueId) -> Self {
        Self {
            host,
            queue,
            held: RefCell::default(),
        }
    }

    /// Pauses a request that the reader has marked.
    pub fn on_request_headers(&self, context: ContextId, end_of_stream: bool) -> Action {
        if end_of_stream || self.host.property(&[READER_PROPERTY]).is_none() {
            return Action::Continue;
        }
        let request = HeldRequest {
            queue: self.queue,
            context,
        };
        let handle = postcard::to_stdvec(&request).unwrap_or_default();
        self.host.set_property(HOLDER_PROPERTY, &handle);
        self.held.borrow_mut().insert(context);
        Action::Pause
    }

    /// Releases one request, since each message causes one call.
    pub fn on_queue_ready(&self) {
        let Some(message) = self.host.dequeue(self.queue) else {
            return;
        };
        let Ok(Release { context, edits }) = postcard::from_bytes(&message) else {
            return;
        };
        let was_held = self.held.borrow_mut().remove(&context);
        if was_held && self.host.switch_to(context) {
            self.host.edit_request_headers(&edits);
            self.host.resume_request();
        }
    }

    /// Gives up a stream that has been answered or has ended. Its headers are gone, so editing them
    /// would trap.
    pub fn forget(&self, context: ContextId) {
        self.held.borrow_mut().remove(&context);
    }
}
