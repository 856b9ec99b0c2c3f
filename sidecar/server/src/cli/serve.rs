use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use signalbox_files::Secret;
use signalbox_protocol::TOKEN_VARIABLE;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::ConfigFile;
use crate::sidecar::Sidecar;

/// How long requests in flight may take to finish after SIGTERM. Kubernetes waits 30 s by default.
const DRAIN: Duration = Duration::from_secs(25);

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    config: ConfigFile,
    /// The address to listen on.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    listen: SocketAddr,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let project = self.config.load()?;
        let token = token().with_context(|| {
            format!("set {TOKEN_VARIABLE} to a long random secret, here and in Envoy's environment")
        })?;
        let sidecar = Sidecar::open(project, token).await?;
        sidecar.executor.warm_up().await?;
        let listener = bind(self.listen).await?;
        super::print(&format!("ready: http://{}", listener.local_addr()?))?;
        let deadline = async {
            stop_signal().await;
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            outcome = serve(sidecar, listener, stop_signal()) => outcome,
            () = deadline => Ok(()),
        }
    }
}

pub(super) fn token() -> Option<String> {
    Secret { env: TOKEN_VARIABLE.to_owned() }.reveal().ok()
}

pub(super) async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Serves HTTP and follows the config's files until `stop`, and then finishes the requests in flight.
pub(super) async fn serve(
    sidecar: Arc<Sidecar>,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    use axum::serve::ListenerExt;
    let _ = sidecar.models.own_address.set(listener.local_addr()?);
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    tokio::spawn(crate::reload::follow(Arc::clone(&sidecar)));
    tokio::spawn(sidecar.executor.clone().watch_drift());
    axum::serve(listener, crate::http::router(Arc::clone(&sidecar))).with_graceful_shutdown(stop).await?;
    sidecar.executor.flush_audit().await;
    Ok(())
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
