//! All that a running sidecar holds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use signalbox_agent::{Fleet, Loops, Memory};
use signalbox_compiler::{Compiled, Project};
use signalbox_core::bundle::{Bundle, Loader};
use signalbox_inference::Embedder;
use signalbox_knowledge::KnowledgeBase;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::State;
use signalbox_tools::Executor;
use tokio::sync::{Semaphore, watch};

use crate::models::Models;
use crate::proxies::Proxies;

/// A proxy that has not yet polled still calls under an earlier bundle.
const KEPT_GENERATIONS: usize = 8;
/// CPU-bound jobs that may run or wait, for each core. Past that, waiting would only end in a
/// timeout.
const QUEUED_JOBS_A_CORE: usize = 256;

/// One version of the config, with all that was built from it.
pub struct Generation {
    /// The checked config.
    pub project: Project,
    /// Its packed bundle, and the intent tiers that follow the filter.
    pub compiled: Compiled,
    /// The bundle, loaded as the filter loads it.
    pub bundle: Arc<Bundle>,
    /// Its knowledge bases, by name.
    pub knowledge: BTreeMap<String, Arc<KnowledgeBase>>,
    memory_embedder: Option<Arc<Embedder>>,
}

impl Generation {
    /// Blocks. Whatever has not changed since `previous` is shared with it.
    fn build(project: Project, previous: Option<&Self>, loader: &mut Loader) -> Result<Self> {
        let compiled = project.compile()?;
        let site = project.site();
        let mut knowledge = BTreeMap::new();
        for (name, config) in &project.config.knowledge {
            let unchanged = previous.filter(|previous| {
                previous.project.config.knowledge.get(name) == Some(config)
                    && previous.project.site().multi_tenant == site.multi_tenant
            });
            let base = match unchanged.and_then(|previous| previous.knowledge.get(name)) {
                Some(base) => Arc::clone(base),
                None => KnowledgeBase::open(name, config, &site)
                    .map_err(|error| project.file.error_at(&format!("knowledge/{name}"), error))?,
            };
            knowledge.insert(name.clone(), base);
        }
        for (position, route) in project.config.routes.iter().enumerate() {
            if let Some((base, options)) = route
                .knowledge
                .as_ref()
                .and_then(|name| knowledge.get(name))
                .zip(route.retrieval.as_ref())
            {
                base.validate(options).map_err(|error| {
                    project
                        .file
                        .error_at(&format!("routes/{position}/retrieval"), error)
                })?;
            }
        }
        let remembers = project.config.routes.iter().any(|route| route.memory);
        let memory_embedder = remembers
            .then(|| project.config.memory.open_embedder(&project.dir))
            .transpose();
        let memory_embedder =
            memory_embedder.map_err(|flaw| project.file.error_at("memory/embedder", flaw))?;
        Ok(Self {
            bundle: compiled.package.load(loader)?,
            project,
            compiled,
            knowledge,
            memory_embedder,
        })
    }

    /// This config's conversation memory, kept in `state`.
    pub fn memory(&self, state: &State) -> Memory {
        Memory {
            state: state.clone(),
            config: self.project.config.memory.clone(),
            embedder: self.memory_embedder.clone(),
        }
    }

    /// What works but should be looked at.
    pub fn warnings(&self) -> Vec<String> {
        self.compiled
            .warnings
            .iter()
            .cloned()
            .chain(self.knowledge.values().flat_map(|base| base.warnings()))
            .collect()
    }
}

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
    cores: Arc<Semaphore>,
    queue: Arc<Semaphore>,
}

impl Sidecar {
    /// Compiles `project` and builds or loads its knowledge.
    pub async fn open(project: Project, token: String) -> Result<Arc<Self>> {
        let loader = Arc::default();
        let generation = build(project, None, &loader).await?;
        let state = State::new(&generation.project.config.state)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let executor = Executor::new(generation.project.tools.clone(), state.clone())?;
        let fleet = Fleet::new(state.clone())?;
        fleet.configure(
            &generation.project.config.agents,
            &generation.project.policy,
        );
        Ok(Arc::new(Self {
            models: Models::new(&token)?,
            token,
            loops: Loops::new(executor.clone(), state.clone(), Arc::clone(&fleet)),
            executor,
            fleet,
            state,
            proxies: Proxies::default(),
            current: watch::Sender::new(generation),
            earlier: Mutex::default(),
            loader,
            cores: Arc::new(Semaphore::new(cores)),
            queue: Arc::new(Semaphore::new(cores * QUEUED_JOBS_A_CORE)),
        }))
    }

    /// Serves `project` from now on. After an error, nothing has changed.
    pub async fn switch_to(&self, project: Project) -> Result<Arc<Generation>> {
        let previous = self.current();
        if project.config.state != previous.project.config.state {
            return Err(project
                .file
                .error_at(
                    "state",
                    "a change to `state` needs a restart of the sidecar",
                )
                .into());
        }
        let generation = build(project, Some(Arc::clone(&previous)), &self.loader).await?;
        self.executor.reload(generation.project.tools.clone())?;
        self.fleet.configure(
            &generation.project.config.agents,
            &generation.project.policy,
        );
        let mut earlier = self.earlier.lock();
        earlier.push_front(previous);
        // Many edits leave the bundle as it is, and only a bundle's newest generation is ever
        // looked up.
        earlier.retain(|kept| kept.bundle.id != generation.bundle.id);
        earlier.truncate(KEPT_GENERATIONS);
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

    /// The first answer of `look` among the current generation and those kept before it.
    pub fn find<T>(&self, look: impl Fn(&Arc<Generation>) -> Option<T>) -> Option<T> {
        look(&self.current()).or_else(|| self.earlier.lock().iter().find_map(look))
    }

    /// The current generation and those kept before it, newest first.
    pub fn kept(&self) -> Vec<Arc<Generation>> {
        let earlier = self.earlier.lock();
        [self.current()]
            .into_iter()
            .chain(earlier.iter().cloned())
            .collect()
    }

    /// The ids of their bundles.
    pub fn held(&self) -> Vec<String> {
        self.kept()
            .iter()
            .map(|generation| generation.bundle.id.clone())
            .collect()
    }

    /// Lets go of earlier generations that are neither run nor pinned, and so of their models and
    /// knowledge. The newest stays for a rollback.
    pub fn forget_unused(&self, pinned: Option<&str>) {
        let is_used = |id: &str| pinned == Some(id) || self.proxies.workers_running(id) > 0;
        let mut is_newest = true;
        self.earlier
            .lock()
            .retain(|generation| std::mem::take(&mut is_newest) || is_used(&generation.bundle.id));
    }

    /// Runs CPU-bound work, one job a core, and refuses at once when too many are waiting.
    pub async fn compute<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let unavailable = |why: &str| Refusal::new(Cause::Unavailable, why);
        let place = Arc::clone(&self.queue)
            .try_acquire_owned()
            .map_err(|_| unavailable("the sidecar is overloaded"))?;
        let core = Arc::clone(&self.cores).acquire_owned().await;
        let job = move || {
            let _held = (place, core);
            job()
        };
        tokio::task::spawn_blocking(job)
            .await
            .map_err(|_| unavailable("the sidecar failed; its log says why"))
    }
}

async fn build(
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
