//! Chooses the few tools that a request needs from the many that it may use.

mod ranker;
mod vector;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use signalbox_inference::Embedder;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::ranker::Ranker;
use crate::card::Card;
use crate::error::Error;
use crate::metrics;
use crate::registry::Registry;
use crate::tool::Tool;
use crate::words::words;

/// A selection that the embedder has not made by then is made from words alone.
const RANKING_TIMEOUT: Duration = Duration::from_secs(5);
/// Selections and semantic lookups that may hold a blocking thread at once.
const MAX_JOBS: usize = 16;
/// A selection from words alone reads this many of the query's.
const MAX_QUERY_WORDS: usize = 64;

/// The embedder and the index of one registry, each loaded on first use.
pub(crate) struct Selector {
    registry: Registry,
    embedder: OnceLock<Arc<Embedder>>,
    ranker: OnceLock<Ranker>,
    /// Held while the index is built.
    building: Mutex<()>,
    /// Each tool's words, for when there is no index.
    vocabularies: OnceLock<Vec<BTreeSet<String>>>,
    permits: Arc<Semaphore>,
}

impl Selector {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            embedder: OnceLock::new(),
            ranker: OnceLock::new(),
            building: Mutex::new(()),
            vocabularies: OnceLock::new(),
            permits: Semaphore::new(MAX_JOBS).into(),
        }
    }

    /// Blocks while the model loads.
    pub fn embedder(&self) -> Result<Arc<Embedder>, Error> {
        if let Some(embedder) = self.embedder.get() {
            return Ok(embedder.clone());
        }
        let embedder = self.registry.open_embedder()?;
        Ok(self.embedder.get_or_init(|| embedder).clone())
    }

    /// Blocks while the index is built.
    fn ranker(&self) -> Result<&Ranker, Error> {
        let _guard = self.building.lock();
        if let Some(ranker) = self.ranker.get() {
            return Ok(ranker);
        }
        let cards: Vec<Card> = self.registry.tools().map(|tool| tool.card()).collect();
        let ranker = Ranker::new(self.embedder()?, &cards, self.registry.base_dir())?;
        Ok(self.ranker.get_or_init(|| ranker))
    }

    /// Loads whatever this registry's calls and selections will need. It blocks.
    pub fn warm_up(&self) -> Result<(), Error> {
        if self.registry.tools().len() > self.registry.config().selection.above {
            self.ranker()?;
        }
        let mut caches = self
            .registry
            .tools()
            .filter_map(|tool| tool.descriptor.cache.as_ref());
        if caches.any(|cache| cache.semantic.is_some()) {
            self.embedder()?;
        }
        Ok(())
    }

    /// `offered` says of each tool of the registry whether it may be chosen.
    pub async fn choose(
        self: &Arc<Self>,
        query: &str,
        k: Option<usize>,
        offered: Vec<bool>,
    ) -> Vec<Arc<Tool>> {
        let tools: Vec<&Arc<Tool>> = self.registry.tools().collect();
        let mut chosen: Vec<usize> = (0..tools.len()).filter(|index| offered[*index]).collect();
        let selection = &self.registry.config().selection;
        let default_k = (chosen.len() > selection.above).then_some(selection.keep);
        if let Some(k) = k.or(default_k) {
            let k = k.min(chosen.len());
            if chosen.len() > 1 && k > 0 {
                match self.rank(query, k, offered).await {
                    Ok(ranked) => chosen = ranked,
                    Err(error) => {
                        tracing::warn!(%error, "tools were selected by their words alone");
                        metrics::SELECTIONS_DEGRADED.inc();
                        self.sort_by_shared_words(query, &mut chosen);
                    }
                }
            }
            chosen.truncate(k);
        }
        chosen
            .into_iter()
            .map(|index| tools[index].clone())
            .collect()
    }

    async fn rank(
        self: &Arc<Self>,
        query: &str,
        k: usize,
        offered: Vec<bool>,
    ) -> Result<Vec<usize>, Error> {
        let query = query.to_owned();
        let ranking = self.run_blocking(RANKING_TIMEOUT, move |selector| {
            selector.ranker()?.rank(&query, k, |index| offered[index])
        });
        ranking
            .await
            .ok_or_else(|| Error::Other("the index is not ready".into()))?
    }

    /// Runs a blocking `job`, unless that takes too long. A job that is given up on keeps its
    /// permit until it ends, so that a slow embedder cannot take every blocking thread.
    pub async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        timeout: Duration,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Option<T> {
        let deadline = Instant::now() + timeout;
        let permit = timeout_at(deadline, self.permits.clone().acquire_owned())
            .await
            .ok()?;
        let selector = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            job(&selector)
        });
        timeout_at(deadline, task).await.ok()?.ok()
    }

    /// Each word of the query is worth one point, split among the tools that have it.
    fn sort_by_shared_words(&self, query: &str, tools: &mut [usize]) {
        let vocabularies = self.vocabularies.get_or_init(|| {
            self.registry
                .tools()
                .map(|tool| words(&tool.card().text()).collect())
                .collect()
        });
        let query_words: BTreeSet<String> = words(query).take(MAX_QUERY_WORDS).collect();
        let mut scores = vec![0.0_f32; vocabularies.len()];
        for word in query_words {
            let matching: Vec<usize> = tools
                .iter()
                .copied()
                .filter(|tool| vocabularies[*tool].contains(&word))
                .collect();
            for &tool in &matching {
                scores[tool] += 1.0 / matching.len() as f32;
            }
        }
        tools.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    }
}
