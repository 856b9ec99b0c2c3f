//! The root context: one instance of the plugin on one worker.

use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::ContextType;
use signalbox_protocol::plugin::{PluginConfig, Role};

use crate::holder::{HeldStream, Holder};
use crate::host::{self, CallResponse};
use crate::stream::Stream;
use crate::worker::Worker;

const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub enum Root {
    #[default]
    Unconfigured,
    Deciding(Rc<Worker>),
    Holding(Rc<Holder>),
}

impl Root {
    fn configured(json: &[u8]) -> Result<Self, String> {
        let settings: PluginConfig =
            serde_json::from_slice(json).map_err(|error| error.to_string())?;
        let queue = host::private_queue().ok_or("the host has no shared queues")?;
        match settings.role {
            Role::Holder => Ok(Self::Holding(Rc::new(Holder::new(queue)))),
            _ if settings.cluster.is_empty() => {
                Err("`cluster` must name the cluster that reaches the sidecar".to_owned())
            }
            Role::Single | Role::Reader => {
                Ok(Self::Deciding(Rc::new(Worker::new(settings, queue))))
            }
        }
    }
}

impl Context for Root {
    fn on_http_call_response(
        &mut self,
        token: u32,
        header_count: usize,
        body_size: usize,
        _: usize,
    ) {
        if let Self::Deciding(worker) = self {
            worker.on_response(token, &CallResponse::read(header_count, body_size));
        }
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        match Self::configured(&self.get_plugin_configuration().unwrap_or_default()) {
            Ok(root) => *self = root,
            Err(cause) => {
                log::error!(
                    "Signalbox's plugin configuration is refused: {cause}. `signalbox render` writes a valid one"
                );
                return false;
            }
        }
        if matches!(self, Self::Deciding(_)) {
            self.set_tick_period(TICK);
        }
        true
    }

    fn on_tick(&mut self) {
        if let Self::Deciding(worker) = self {
            worker.tick();
        }
    }

    fn on_queue_ready(&mut self, _: u32) {
        match self {
            Self::Deciding(worker) => worker.on_woken(),
            Self::Holding(holder) => holder.release_decided(),
            Self::Unconfigured => {}
        }
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, context: u32) -> Option<Box<dyn HttpContext>> {
        match self {
            Self::Deciding(worker) => Some(Box::new(Stream::new(context, Rc::clone(worker)))),
            Self::Holding(holder) => Some(Box::new(HeldStream::new(context, Rc::clone(holder)))),
            // Envoy discards a plugin whose configuration was refused.
            Self::Unconfigured => None,
        }
    }
}
