//! What `serve` and `up` take from their process: the token, a port and the signal to stop.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use signalbox_files::Secret;
use signalbox_protocol::TOKEN_VARIABLE;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub fn token_from_environment() -> Option<String> {
    let secret = Secret {
        env: TOKEN_VARIABLE.to_owned(),
    };
    secret.reveal().ok()
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

/// Completes on SIGINT or SIGTERM.
pub async fn stop_signal() {
    tokio::select! {
        () = wait_for(SignalKind::interrupt()) => {}
        () = wait_for(SignalKind::terminate()) => {}
    }
}

async fn wait_for(kind: SignalKind) {
    match signal(kind) {
        Ok(mut signals) => {
            signals.recv().await;
        }
        Err(_) => std::future::pending().await,
    }
}
