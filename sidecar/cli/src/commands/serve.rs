//! `signalbox serve`: the sidecar alone.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use signalbox_protocol::TOKEN_VARIABLE;
use signalbox_server::Server;
use tokio::sync::oneshot;

use crate::FILTER_MODULE;
use crate::options::ConfigFile;
use crate::output::print;
use crate::process::{bind, stop_signal, token_from_environment};

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    config: ConfigFile,
    /// The address to listen on.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    listen: SocketAddr,
    /// After SIGTERM, fail /readyz and go on serving for this long, so that proxies turn away
    /// before the port closes.
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    drain_delay: u32,
    /// Then give the requests in flight this long to finish. Kubernetes waits 30 s in all by
    /// default.
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain_timeout: u32,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let project = self.config.load()?;
        let token = token_from_environment().with_context(|| {
            format!("set {TOKEN_VARIABLE} to a long random secret, here and in Envoy's environment")
        })?;
        let server = Server::start(project, token, FILTER_MODULE).await?;
        let listener = bind(self.listen).await?;
        print(&format!("ready: http://{}", listener.local_addr()?))?;

        let (close_port, port_closed) = oneshot::channel();
        let stop = async {
            let _ = port_closed.await;
        };
        tokio::select! {
            outcome = server.serve(listener, stop) => outcome?,
            () = self.drain_on_signal(&server, close_port) => {
                tracing::warn!("requests that were still in flight are cut off");
            }
        }
        server.flush_logs().await
    }

    /// Completes when the requests in flight have had all of their time.
    async fn drain_on_signal(&self, server: &Server, close_port: oneshot::Sender<()>) {
        stop_signal().await;
        server.operations.is_draining.store(true, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_secs(self.drain_delay.into())).await;
        let _ = close_port.send(());
        tokio::time::sleep(Duration::from_secs(self.drain_timeout.into())).await;
    }
}
