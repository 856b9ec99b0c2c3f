//! What requests share: within one VM, and within one instance of the plugin.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use signalbox_protocol::plugin::{PluginConfig, Role};
use signalbox_protocol::policy::Scope;

use super::host_ext::Counter;
use super::memory::MemoryBudget;
use super::sidecar::SidecarClient;
use crate::bundle::Bundle;
use crate::exchange::Proxy;
use crate::host::Host;

/// What all instances of the plugin in one VM share.
#[derive(Default)]
pub struct Vm {
    memory: MemoryBudget,
    /// By cluster. A listener update makes a new instance in the same VM, which then need not load
    /// the bundle again.
    clients: RefCell<BTreeMap<String, Weak<RefCell<SidecarClient>>>>,
}

impl Vm {
    fn sidecar_client(&self, host: &impl Host, proxy: &Proxy) -> Rc<RefCell<SidecarClient>> {
        let cluster = &proxy.settings.cluster;
        let mut clients = self.clients.borrow_mut();
        if let Some(client) = clients.get(cluster).and_then(Weak::upgrade) {
            return client;
        }
        let client = SidecarClient::new(host, cluster, proxy.token());
        let client = Rc::new(RefCell::new(client));
        clients.insert(cluster.clone(), Rc::downgrade(&client));
        client
    }
}

/// What the requests of one deciding instance share, on one of Envoy's workers.
pub struct Worker<H> {
    pub host: H,
    pub proxy: Proxy,
    pub sidecar: Rc<RefCell<SidecarClient>>,
    pub memory: MemoryBudget,
    /// Which requests are chats, until the first bundle says so.
    pub initial_scope: Scope,
    pub callout_failures: Counter,
    pub requests_without_bundle: Counter,
}

impl<H: Host> Worker<H> {
    pub fn new(host: H, vm: &Vm, settings: PluginConfig) -> Self {
        let proxy = Proxy {
            settings,
            environment: host.environment(),
        };
        Self {
            sidecar: vm.sidecar_client(&host, &proxy),
            memory: vm.memory.clone(),
            initial_scope: proxy.settings.scope.clone().unwrap_or_default(),
            callout_failures: Counter::define(&host, "signalbox_filter_callout_failures_total"),
            requests_without_bundle: Counter::define(
                &host,
                "signalbox_filter_requests_without_bundle_total",
            ),
            proxy,
            host,
        }
    }

    pub fn role(&self) -> Role {
        self.proxy.settings.role
    }

    /// The last good bundle.
    pub fn bundle(&self) -> Option<Arc<Bundle>> {
        self.sidecar.borrow().bundle().cloned()
    }
}
