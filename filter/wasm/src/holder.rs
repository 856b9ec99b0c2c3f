//! The second instance of a pair, which holds a request's headers while the first reads its body.
//!
//! The reader marks a chat and lets its headers through. The holder pauses on them, which keeps
//! them editable, and leaves its [`Address`] in a property. Once the reader has released the body,
//! it sends the header edits to that address. They travel by queue and not by property, because
//! they can hold a key and properties can be logged.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use serde::{Deserialize, Serialize};
use signalbox_core::exchange::HeaderEdit;

use crate::host;

const READER_PROPERTY: &str = "signalbox_reader";
const HOLDER_PROPERTY: &str = "signalbox_holder";

/// Where a held request is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    queue: u32,
    context: u32,
}

/// The reader's side of the handshake.
impl Address {
    /// Asks a later holder to pause the current request.
    pub fn request_hold() {
        // The body's length is not known until it has been patched.
        host::remove_request_header("content-length");
        host::set_property(READER_PROPERTY, b"1");
    }

    /// The holder of the current request, once it has paused.
    pub fn of_holder() -> Option<Self> {
        postcard::from_bytes(&host::property(&[HOLDER_PROPERTY])?).ok()
    }

    /// Has the holder edit the headers and resume, after the current callback has returned.
    pub fn release(self, edits: &[HeaderEdit]) {
        host::enqueue(
            self.queue,
            &postcard::to_stdvec(&(self.context, edits)).unwrap_or_default(),
        );
    }
}

pub struct Holder {
    queue: u32,
    /// Streams that are paused and have not been answered.
    held: RefCell<BTreeSet<u32>>,
}

impl Holder {
    pub fn new(queue: u32) -> Self {
        Self {
            queue,
            held: RefCell::default(),
        }
    }

    /// Each message wakes the root context once.
    pub fn release_decided(&self) {
        let Some(Ok((context, edits))) = host::dequeue(self.queue)
            .map(|message| postcard::from_bytes::<(u32, Vec<HeaderEdit>)>(&message))
        else {
            return;
        };
        if self.forget(context) && host::enter(context) {
            host::edit_request_headers(&edits);
            host::resume_request();
        }
    }

    fn forget(&self, context: u32) -> bool {
        self.held.borrow_mut().remove(&context)
    }
}

pub struct HeldStream {
    context: u32,
    holder: Rc<Holder>,
}

impl HeldStream {
    pub fn new(context: u32, holder: Rc<Holder>) -> Self {
        Self { context, holder }
    }
}

impl Context for HeldStream {
    fn on_done(&mut self) -> bool {
        self.holder.forget(self.context);
        true
    }
}

impl HttpContext for HeldStream {
    fn on_http_request_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        if end_of_stream || host::property(&[READER_PROPERTY]).is_none() {
            return Action::Continue;
        }
        let address = Address {
            queue: self.holder.queue,
            context: self.context,
        };
        host::set_property(
            HOLDER_PROPERTY,
            &postcard::to_stdvec(&address).unwrap_or_default(),
        );
        self.holder.held.borrow_mut().insert(self.context);
        Action::Pause
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        self.holder.forget(self.context);
        Action::Continue
    }
}
