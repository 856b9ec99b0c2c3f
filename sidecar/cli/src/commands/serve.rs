use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use signalbox_files::Secret;
use signalbox_protocol::TOKEN_VARIABLE;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::ConfigFile;
use signalbox_server::Server;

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
        let token = token().with_context(|| {
            format!("set {TOKEN_VARIABLE} to a long random secret, here and in Envoy's environment")
        })?;
        let server = Server::start(project, token, crate::FILTER_MODULE).await?;
        let listener = bind(self.listen).await?;
        super::print(&format!("ready: http://{}", listener.local_addr()?))?;
        let (close, closed) = tokio::sync::oneshot::channel();
        let drain = async {
            stop_signal().await;
            server.operations.is_draining.store(true, Ordering::Relaxed);
            tokio::time::sleep(Duration::from_secs(self.drain_delay.into())).await;
            let _ = close.send(());
            tokio::time::sleep(Duration::from_secs(self.drain_timeout.into())).await;
        };
        tokio::select! {
            outcome = server.serve(listener, async { drop(closed.await) }) => outcome?,
            () = drain => tracing::warn!("requests that were still in flight are cut off"),
        }
        server.flush_logs().await
    }
}

pub(super) fn token() -> Option<String> {
    Secret {
        env: TOKEN_VARIABLE.to_owned(),
    }
    .reveal()
    .ok()
}

pub(super) async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

/// Completes on SIGINT or SIGTERM.
pub(super) async fn stop_signal() {
    let wait = |kind| async move {
        match signal(kind) {
            Ok(mut signals) => drop(signals.recv().await),
            Err(_) => std::future::pending().await,
        }
    };
    tokio::select! {
        () = wait(SignalKind::interrupt()) => {}
        () = wait(SignalKind::terminate()) => {}
    }
}
