//! All that a running sidecar holds.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use signalbox_agent::{Fleet, Loops, Tickets};
use signalbox_compiler::Project;
use signalbox_core::bundle::Loader;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::State;
use signalbox_tools::Executor;
use tokio::sync::{Semaphore, watch};

use crate::generation::Generation;
use crate::models::Models;
use crate::proxies::Proxies;

/// A proxy that has not yet polled still calls under an earlier bundle.
const MAX_EARLIER_GENERATIONS: usize = 8;
/// CPU-bound jobs that may run or wait, for each core. Past that, waiting would only end in a
/// timeout.
const MAX_JOBS_PER_CORE: usize = 256;

/// The current generation, the earlier ones that proxies may still run, and what they all share.
pub struct Sidecar {
    /// The bearer token of the HTTP API, which also keys placeholders.
    pub token: String,
    /// What replicas share.
    pub state: State,
    /// Calls tools.
    pub executor: Executor,
    /// The team's own agents.
    pub fleet: Arc<Fleet>,
    /// Serves the routes on which the sidecar calls the model.
    pub loops: Arc<Loops>,
    /// The HTTP clients for upstreams.
    pub models: Models,
    /// The Envoy workers that poll this sidecar.
    pub proxies: Proxies,
    current: watch::Sender<Arc<Generation>>,
    /// Newest first, one for each bundle other than the current one.
    earlier: Mutex<VecDeque<Arc<Generation>>>,
    loader: Arc<Mutex<Loader>>,
    /// A permit for each CPU-bound job that runs.
    cores: Arc<Semaphore>,
    /// A permit for each CPU-bound job that runs or waits.
    queue: Arc<Semaphore>,
}

impl Sidecar {
    /// Compiles `project` and builds or loads its knowledge.
    pub async fn open(project: Project, token: String) -> Result<Arc<Self>> {
        let loader = Arc::default();
        let generation = build_generation(project, None, &loader).await?;
        let project = &generation.project;
        let state = State::new(&project.config.state)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let executor = Executor::new(project.tools.clone(), state.clone())?;
        let fleet = Fleet::new(state.clone())?;
        fleet.configure(&project.config.agents, &project.policy);
        let models = Models::new(&token)?;
        let loops = Loops::new(executor.clone(), state.clone(), Arc::clone(&fleet));
        Ok(Arc::new(Self {
            token,
            state,
            executor,
            fleet,
            loops,
            models,
            proxies: Proxies::default(),
            current: watch::Sender::new(generation),
            earlier: Mutex::default(),
            loader,
            cores: Arc::new(Semaphore::new(cores)),
            queue: Arc::new(Semaphore::new(cores * MAX_JOBS_PER_CORE)),
        }))
    }

    /// Serves `project` from now on. After an error, nothing has changed.
    pub async fn switch_to(&self, project: Project) -> Result<Arc<Generation>> {
        let previous = self.current();
        if project.config.state != previous.project.config.state {
            let cause = "a change to `state` needs a restart of the sidecar";
            return Err(project.file.error_at("state", cause).into());
        }
        let generation =
            build_generation(project, Some(Arc::clone(&previous)), &self.loader).await?;
        let project = &generation.project;
        self.executor.reload(project.tools.clone())?;
        self.fleet
            .configure(&project.config.agents, &project.policy);

        let mut earlier = self.earlier.lock();
        earlier.push_front(previous);
        // Many edits leave the bundle as it is, and only a bundle's newest generation is ever
        // looked up.
        earlier.retain(|kept| kept.bundle.id != generation.bundle.id);
        earlier.truncate(MAX_EARLIER_GENERATIONS);
        self.current.send_replace(Arc::clone(&generation));
        Ok(generation)
    }

    /// The generation of the newest good config.
    pub fn current(&self) -> Arc<Generation> {
        self.current.borrow().clone()
    }

    /// Yields each new generation.
    pub fn generations(&self) -> watch::Receiver<Arc<Generation>> {
        self.current.subscribe()
    }

    /// The first result of `lookup` among the current generation and those kept before it.
    pub(crate) fn find_map<T>(&self, lookup: impl Fn(&Arc<Generation>) -> Option<T>) -> Option<T> {
        lookup(&self.current()).or_else(|| self.earlier.lock().iter().find_map(lookup))
    }

    /// The current generation and those kept before it, newest first.
    pub(crate) fn held_generations(&self) -> Vec<Arc<Generation>> {
        let earlier = self.earlier.lock();
        std::iter::once(self.current())
            .chain(earlier.iter().cloned())
            .collect()
    }

    /// The ids of the bundles of [`Self::held_generations`].
    pub(crate) fn held_bundle_ids(&self) -> Vec<String> {
        self.held_generations()
            .iter()
            .map(|generation| generation.bundle.id.clone())
            .collect()
    }

    /// Drops earlier generations that are neither run nor pinned, and so their models and
    /// knowledge. The newest stays for a rollback.
    pub(crate) fn drop_unused_generations(&self, pinned: Option<&str>) {
        let mut is_newest = true;
        self.earlier.lock().retain(|generation| {
            let id = generation.bundle.id.as_str();
            let keep = is_newest || pinned == Some(id) || self.proxies.workers_running(id) > 0;
            is_newest = false;
            keep
        });
    }

    /// Signs and checks tickets with the current config's keys, so that a key that is taken out
    /// stops working at once.
    pub(crate) fn tickets(&self) -> Result<Tickets, Refusal> {
        Tickets::new(&self.current().project.config.tickets, &self.token).map_err(|error| {
            let message = format!("a key of `tickets` is missing: {error}");
            Refusal::new(Cause::Unavailable, message)
        })
    }

    /// Runs CPU-bound work, one job a core, and refuses at once when too many are waiting.
    pub async fn compute<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let queue_permit = Arc::clone(&self.queue)
            .try_acquire_owned()
            .map_err(|_| Refusal::new(Cause::Unavailable, "the sidecar is overloaded"))?;
        let core_permit = Arc::clone(&self.cores).acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            // The job holds the permits, because it runs to its end even if its caller leaves.
            let _permits = (queue_permit, core_permit);
            job()
        });
        task.await
            .map_err(|_| Refusal::new(Cause::Unavailable, "the sidecar failed; its log says why"))
    }
}

async fn build_generation(
    project: Project,
    previous: Option<Arc<Generation>>,
    loader: &Arc<Mutex<Loader>>,
) -> Result<Arc<Generation>> {
    let loader = Arc::clone(loader);
    tokio::task::spawn_blocking(move || {
        Generation::build(project, previous.as_deref(), &mut loader.lock()).map(Arc::new)
    })
    .await?
}
