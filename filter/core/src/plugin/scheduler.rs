//! Carries out what chats ask for, and drives paused ones from the root context.
//!
//! The host calls that can re-enter the plugin are made here, while no chat is borrowed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use super::chat::{Chat, Next};
use super::host_ext::HostExt;
use super::worker::Worker;
use crate::exchange::Forward;
use crate::host::{Action, Buffer, CallToken, Host, QueueId};

/// A chat belongs to its stream, and ends with it.
pub type SharedChat = Rc<RefCell<Chat>>;
type WeakChat = Weak<RefCell<Chat>>;

/// An instance with the role `single` or `reader`.
pub struct Scheduler<H> {
    pub worker: Worker<H>,
    queue: QueueId,
    /// Whether Envoy has been seen to deliver a body while this instance holds the headers.
    can_hold_headers: Cell<bool>,
    /// Chats to look at on the next tick.
    parked: RefCell<Vec<WeakChat>>,
    /// Chats to forward from the root context, one for each message in the queue.
    deferred: RefCell<VecDeque<WeakChat>>,
    /// Chats whose callout the root context made, and whose answer therefore comes to it.
    calling: RefCell<BTreeMap<CallToken, WeakChat>>,
}

impl<H: Host> Scheduler<H> {
    pub fn new(worker: Worker<H>, queue: QueueId) -> Self {
        Self {
            worker,
            queue,
            can_hold_headers: Cell::new(false),
            parked: RefCell::default(),
            deferred: RefCell::default(),
            calling: RefCell::default(),
        }
    }

    pub fn can_hold_headers(&self) -> bool {
        self.can_hold_headers.get()
    }

    /// Stops watching for bodies that Envoy might withhold, since it has delivered one.
    pub fn on_body_delivered(&self) {
        if self.can_hold_headers.replace(true) {
            return;
        }
        self.parked.borrow_mut().retain(|chat| {
            chat.upgrade()
                .is_some_and(|chat| !chat.borrow().is_receiving())
        });
    }

    /// Does what `chat` has asked for, and returns whether its request goes on.
    pub fn carry_out(&self, chat: &SharedChat, next: Next) -> Action {
        match next {
            Next::Continue => Action::Continue,
            Next::Pause | Next::Await(_) => Action::Pause,
            Next::Park => {
                self.parked.borrow_mut().push(Rc::downgrade(chat));
                Action::Pause
            }
            Next::Forward(forward) => self.forward(chat, forward),
            Next::Respond(reply) => {
                self.worker.host.send_response(&reply);
                Action::Pause
            }
        }
    }

    /// As [`Self::carry_out`], for a callback whose return value cannot release the request.
    pub fn carry_out_and_resume(&self, chat: &SharedChat, next: Next) {
        if self.carry_out(chat, next) == Action::Continue {
            self.worker.host.resume_request();
        }
    }

    /// Has the root context forward `chat`, after the current callback has returned.
    pub fn defer(&self, chat: &SharedChat, forward: Forward) {
        chat.borrow_mut().defer(forward);
        self.deferred.borrow_mut().push_back(Rc::downgrade(chat));
        self.worker.host.enqueue(self.queue, b"1");
    }

    pub fn on_queue_ready(&self) {
        self.worker.host.dequeue(self.queue);
        let chat = self.deferred.borrow_mut().pop_front();
        if let Some(chat) = chat {
            self.drive(&chat, Chat::resume_deferred);
        }
    }

    pub fn on_tick(&self) {
        let worker = &self.worker;
        let now = worker.host.now();
        worker.sidecar.borrow_mut().on_tick(&worker.host, now);
        for chat in self.parked.take() {
            self.drive(&chat, |chat| chat.on_tick(worker));
        }
    }

    pub fn on_call_response(&self, token: CallToken, header_count: usize, body_size: usize) {
        let worker = &self.worker;
        let response = worker.host.call_response(header_count, body_size);
        let chat = self.calling.borrow_mut().remove(&token);
        match chat {
            Some(chat) => self.drive(&chat, |chat| chat.on_callout_response(worker, &response)),
            None => {
                let mut sidecar = worker.sidecar.borrow_mut();
                sidecar.on_response(&worker.host, token, &response);
            }
        }
    }

    /// Gives a chat an event from the root context, unless it has been answered or has ended.
    fn drive(&self, chat: &WeakChat, event: impl FnOnce(&mut Chat) -> Next) {
        let Some(chat) = chat.upgrade() else {
            return;
        };
        if !chat.borrow().is_pending() || !self.worker.host.switch_to(chat.borrow().context) {
            return;
        }
        let next = event(&mut chat.borrow_mut());
        if let Next::Await(token) = next {
            let mut calling = self.calling.borrow_mut();
            calling.insert(token, Rc::downgrade(&chat));
        }
        self.carry_out_and_resume(&chat, next);
    }

    fn forward(&self, chat: &SharedChat, forward: Forward) -> Action {
        let host = &self.worker.host;
        if let Some(body) = &forward.body {
            let old_size = chat.borrow().body_size();
            // If the body does not fit, the chat gets Envoy's 413 from inside this call.
            host.replace_body(Buffer::Request, old_size, body.as_bytes());
        }
        if chat.borrow_mut().finish_forwarding(host, forward) {
            Action::Continue
        } else {
            Action::Pause
        }
    }
}
