//! A sidecar that serves HTTP and follows its files, as `serve` and `up` run it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use axum::Router;
use axum::serve::ListenerExt;
use signalbox_compiler::Project;
use tokio::net::TcpListener;

use crate::http::{self, Tokens};
use crate::operations::Operations;
use crate::reload;
use crate::sidecar::Sidecar;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// A sidecar with its HTTP API.
pub struct Server {
    /// What is served.
    pub sidecar: Arc<Sidecar>,
    /// The decision log, the rollout and the state of draining.
    pub operations: Arc<Operations>,
    router: Router,
    started_at: SystemTime,
}

impl Server {
    /// Builds all that `project` needs, which can take minutes. `module` is the filter, which
    /// proxies download.
    pub async fn start(project: Project, token: String, module: &'static [u8]) -> Result<Self> {
        let started_at = SystemTime::now();
        let tokens = Tokens::from_environment(&token)?;
        let sidecar = Sidecar::open(project, token).await?;
        sidecar.executor.warm_up().await?;
        let operations = Operations::start(&sidecar).await?;
        let router = http::router(
            Arc::clone(&sidecar),
            tokens,
            Arc::clone(&operations),
            module,
        );
        Ok(Self {
            sidecar,
            operations,
            router,
            started_at,
        })
    }

    /// Serves until `stop`, and then finishes the requests in flight.
    pub async fn serve(
        &self,
        listener: TcpListener,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let _ = self.sidecar.models.own_address.set(listener.local_addr()?);
        let listener = listener.tap_io(|connection| {
            if let Err(error) = connection.set_nodelay(true) {
                tracing::debug!(%error, "cannot set TCP_NODELAY");
            }
        });
        self.spawn_reloader();
        tokio::spawn(self.sidecar.executor.clone().watch_drift());
        let serving = axum::serve(listener, self.router.clone()).with_graceful_shutdown(stop);
        tokio::select! {
            outcome = serving => Ok(outcome?),
            never = self.operations.rollout.follow(&self.sidecar) => match never {},
        }
    }

    fn spawn_reloader(&self) {
        let sidecar = Arc::clone(&self.sidecar);
        let operations = Arc::clone(&self.operations);
        let started_at = self.started_at;
        tokio::spawn(
            async move { reload::follow(&sidecar, &operations.rollout, started_at).await },
        );
    }

    /// Writes the audit and decision records that still wait.
    pub async fn flush_logs(&self) -> Result<()> {
        let flush = async {
            tokio::join!(
                self.sidecar.executor.flush_audit(),
                self.operations.decisions.flush()
            )
        };
        tokio::time::timeout(FLUSH_TIMEOUT, flush)
            .await
            .context("the logs could not be flushed")?;
        Ok(())
    }
}
