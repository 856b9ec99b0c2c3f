//! Hands each of the SDK's callbacks to the core.

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType};
use signalbox_core::host;
use signalbox_core::plugin::{Plugin, Stream, Vm};

use crate::host::ProxyWasm;

thread_local! {
    static VM: Vm = Vm::default();
}

#[derive(Default)]
pub struct Root {
    /// Absent until it has been configured. Envoy discards a plugin whose configuration is refused.
    plugin: Option<Plugin<ProxyWasm>>,
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, body_size: usize, _: usize) {
        if let Some(plugin) = &self.plugin {
            plugin.on_call_response(token, headers, body_size);
        }
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let config = self.get_plugin_configuration().unwrap_or_default();
        match VM.with(|vm| Plugin::new(ProxyWasm, vm, &config)) {
            Ok(plugin) => {
                self.plugin = Some(plugin);
                true
            }
            Err(error) => {
                log::error!(
                    "Signalbox's plugin configuration is refused: {error}. \
                     `signalbox render` writes a valid one"
                );
                false
            }
        }
    }

    fn on_tick(&mut self) {
        if let Some(plugin) = &self.plugin {
            plugin.on_tick();
        }
    }

    fn on_queue_ready(&mut self, _: u32) {
        if let Some(plugin) = &self.plugin {
            plugin.on_queue_ready();
        }
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, context: u32) -> Option<Box<dyn HttpContext>> {
        let stream = self.plugin.as_ref()?.new_stream(context);
        Some(Box::new(Http { stream }))
    }
}

struct Http {
    stream: Stream<ProxyWasm>,
}

impl Context for Http {
    fn on_http_call_response(&mut self, _: u32, headers: usize, body_size: usize, _: usize) {
        self.stream.on_call_response(headers, body_size);
    }

    fn on_done(&mut self) -> bool {
        self.stream.on_done();
        true
    }
}

impl HttpContext for Http {
    fn on_http_request_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        sdk_action(self.stream.on_request_headers(end_of_stream))
    }

    fn on_http_request_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        sdk_action(self.stream.on_request_body(size, end_of_stream))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        sdk_action(self.stream.on_request_trailers())
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        self.stream.on_response_headers();
        Action::Continue
    }

    fn on_http_response_body(&mut self, size: usize, _: bool) -> Action {
        self.stream.on_response_body(size);
        Action::Continue
    }
}

fn sdk_action(action: host::Action) -> Action {
    match action {
        host::Action::Continue => Action::Continue,
        host::Action::Pause => Action::Pause,
    }
}
