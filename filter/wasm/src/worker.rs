//! What the streams of one deciding instance share, and the work that it does for them from the
//! root context.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use signalbox_core::bundle::Bundle;
use signalbox_core::exchange::Proxy;
use signalbox_protocol::plugin::PluginConfig;
use signalbox_protocol::policy::Scope;

use crate::chat::{Chat, Next, Phase};
use crate::host::{self, CallResponse, Counter};
use crate::link::Link;

pub struct Worker {
    pub proxy: Proxy,
    pub link: Rc<RefCell<Link>>,
    /// Used until the first bundle arrives.
    pub first_scope: Scope,
    /// Whether Envoy has been seen to deliver a body while this instance holds the headers.
    pub can_hold_headers: Cell<bool>,
    pub callout_failures: Counter,
    pub requests_without_bundle: Counter,
    queue: u32,
    /// Chats to look at on every tick, until they go on or run out of time.
    parked: RefCell<Vec<Weak<Chat>>>,
    /// Chats to go on with from the root context, one for each message in the queue.
    woken: RefCell<VecDeque<Weak<Chat>>>,
    /// Chats whose callout the root context made, by token.
    calling: RefCell<BTreeMap<u32, Weak<Chat>>>,
}

impl Worker {
    pub fn new(settings: PluginConfig, queue: u32) -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let proxy = Proxy {
            settings,
            environment: variables.collect(),
        };
        Self {
            link: Link::to(&proxy.settings.cluster, proxy.token()),
            first_scope: proxy.settings.scope.clone().unwrap_or_default(),
            proxy,
            can_hold_headers: Cell::new(false),
            callout_failures: Counter::define("signalbox_filter_callout_failures_total"),
            requests_without_bundle: Counter::define(
                "signalbox_filter_requests_without_bundle_total",
            ),
            queue,
            parked: RefCell::default(),
            woken: RefCell::default(),
            calling: RefCell::default(),
        }
    }

    pub fn bundle(&self) -> Option<Arc<Bundle>> {
        self.link.borrow().loader.current().cloned()
    }

    pub fn park(&self, chat: &Rc<Chat>) {
        self.parked.borrow_mut().push(Rc::downgrade(chat));
    }

    /// Stops watching for bodies that Envoy might withhold, now that it has delivered one.
    pub fn unpark_readers(&self) {
        self.parked.borrow_mut().retain(|chat| {
            chat.upgrade()
                .is_some_and(|chat| chat.phase.get() != Phase::Reading)
        });
    }

    pub fn wake(&self, chat: &Rc<Chat>) {
        self.woken.borrow_mut().push_back(Rc::downgrade(chat));
        host::enqueue(self.queue, b"1");
    }

    pub fn on_woken(&self) {
        host::dequeue(self.queue);
        let chat = self.woken.borrow_mut().pop_front();
        chat.into_iter()
            .for_each(|chat| self.go_on(&chat, Chat::deliver));
    }

    pub fn tick(&self) {
        self.link.borrow_mut().tick(host::now());
        for chat in self.parked.take() {
            self.go_on(&chat, Chat::retry);
        }
    }

    pub fn on_response(&self, token: u32, response: &CallResponse) {
        let chat = self.calling.borrow_mut().remove(&token);
        match chat {
            Some(chat) => self.go_on(&chat, |chat| {
                chat.on_decision(response);
                chat.deliver()
            }),
            None => self.link.borrow_mut().on_response(token, response),
        }
    }

    fn go_on(&self, chat: &Weak<Chat>, step: impl FnOnce(&Rc<Chat>) -> Next) {
        let Some(live) = chat
            .upgrade()
            .filter(|chat| chat.is_unanswered() && host::enter(chat.context))
        else {
            return;
        };
        match step(&live) {
            Next::Release => host::resume_request(),
            Next::Await(token) => drop(self.calling.borrow_mut().insert(token, chat.clone())),
            Next::Hold => {}
        }
    }
}
