//! A sidecar that serves HTTP and follows its files, as `serve` and `up` run it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use axum::Router;
use axum::serve::ListenerExt;
use signalbox_compiler::Project;
use tokio::net::TcpListener;

use crate::http::{self, Operations, Tokens};
use crate::sidecar::Sidecar;

const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

/// A sidecar with its HTTP API.
pub struct Server {
    /// What is served.
    pub sidecar: Arc<Sidecar>,
    /// The decision log, the rollout and the state of draining.
    pub operations: Arc<Operations>,
    router: Router,
    began: SystemTime,
}

impl Server {
    /// Builds all that `project` needs, which can take minutes. `module` is the filter, which
    /// proxies download.
    pub async fn start(project: Project, token: String, module: &'static [u8]) -> Result<Self> {
        let (began, tokens) = (SystemTime::now(), Tokens::from_environment(&token)?);
        let sidecar = Sidecar::open(project, token).await?;
        sidecar.executor.warm_up().await?;
        let operations = Operations::start(&sidecar).await?;
        Ok(Self {
            router: http::router(
                Arc::clone(&sidecar),
                tokens,
                Arc::clone(&operations),
                module,
            ),
            sidecar,
            operations,
            began,
        })
    }

    /// Serves until `stop`, and then finishes the requests in flight.
    pub async fn serve(
        &self,
        listener: TcpListener,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let _ = self.sidecar.models.own_address.set(listener.local_addr()?);
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let (sidecar, operations, began) = (
            Arc::clone(&self.sidecar),
            Arc::clone(&self.operations),
            self.began,
        );
        tokio::spawn(
            async move { crate::reload::follow(&sidecar, &operations.rollout, began).await },
        );
        tokio::spawn(self.sidecar.executor.clone().watch_drift());
        tokio::select! {
            outcome = axum::serve(listener, self.router.clone()).with_graceful_shutdown(stop) => Ok(outcome?),
            never = self.operations.rollout.follow(&self.sidecar) => match never {},
        }
    }

    /// Writes the audit and decision records that still wait.
    pub async fn flush_logs(&self) -> Result<()> {
        let logs = async {
            tokio::join!(
                self.sidecar.executor.flush_audit(),
                self.operations.decisions.flush()
            )
        };
        tokio::time::timeout(FLUSH_DEADLINE, logs)
            .await
            .map(drop)
            .context("the logs could not be flushed")
    }
}
