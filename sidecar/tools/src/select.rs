//! Chooses the few tools that a request needs from the many that it may use.

mod ranker;

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use signalbox_inference::Embedder;
use tokio::{sync::Semaphore, time::timeout};

pub use self::ranker::Card;
pub(crate) use self::ranker::Ranker;
use crate::{Error, Registry, Tool, metrics};

/// A selection that the embedder has not made by then is made from words alone.
const PATIENCE: Duration = Duration::from_secs(5);
/// Selections and semantic lookups that may hold a blocking thread at once.
const MAX_JOBS: usize = 16;

/// The embedder and the index of one registry, each loaded on first use.
pub(crate) struct Selector {
    registry: Registry,
    embedder: OnceLock<Arc<Embedder>>,
    ranker: OnceLock<Ranker>,
    /// Held while the index is built.
    building: Mutex<()>,
    /// Each tool's words, for when there is no index.
    vocabularies: OnceLock<Vec<BTreeSet<String>>>,
    turns: Arc<Semaphore>,
}

impl Selector {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            embedder: OnceLock::new(),
            ranker: OnceLock::new(),
            building: Mutex::new(()),
            vocabularies: OnceLock::new(),
            turns: Semaphore::new(MAX_JOBS).into(),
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
        let _alone = self.building.lock();
        if let Some(ranker) = self.ranker.get() {
            return Ok(ranker);
        }
        let cards: Vec<Card> = self.registry.tools().map(|tool| tool.card()).collect();
        let ranker = Ranker::new(self.embedder()?, &cards, self.registry.base_dir())?;
        Ok(self.ranker.get_or_init(|| ranker))
    }

    pub fn warm_up(&self) -> Result<(), Error> {
        if self.registry.tools().len() > self.registry.config().selection.above {
            self.ranker()?;
        }
        if self.registry.tools().any(|tool| {
            tool.spec
                .cache
                .as_ref()
                .is_some_and(|cache| cache.semantic.is_some())
        }) {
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
        if let Some(k) = k.or((chosen.len() > selection.above).then_some(selection.keep)) {
            let k = k.min(chosen.len());
            if chosen.len() > 1 && k > 0 {
                chosen = self.rank(query, k, offered).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "tools were selected by their words alone");
                    metrics::SELECTIONS_DEGRADED.inc();
                    self.by_shared_words(query, chosen)
                });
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
        let ranking = self.within(PATIENCE, move |selector| {
            selector.ranker()?.rank(&query, k, |index| offered[index])
        });
        ranking
            .await
            .ok_or_else(|| Error::Other("the index is not ready".into()))?
    }

    /// Runs a blocking `job`, unless that takes too long. A job that is given up on keeps its turn
    /// until it ends, so that a slow embedder cannot take every blocking thread.
    pub async fn within<T: Send + 'static>(
        self: &Arc<Self>,
        patience: Duration,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Option<T> {
        let in_turn = async {
            let (selector, turn) = (self.clone(), self.turns.clone().acquire_owned().await);
            let job = move || {
                let _turn = turn;
                job(&selector)
            };
            tokio::task::spawn_blocking(job).await.ok()
        };
        timeout(patience, in_turn).await.ok()?
    }

    fn by_shared_words(&self, query: &str, mut tools: Vec<usize>) -> Vec<usize> {
        let vocabulary = |tool: &Arc<Tool>| words(&tool.card().text()).collect();
        let vocabularies = self
            .vocabularies
            .get_or_init(|| self.registry.tools().map(vocabulary).collect());
        let mut scores = vec![0.0_f32; vocabularies.len()];
        for word in words(query).take(64).collect::<BTreeSet<_>>() {
            let users: Vec<usize> = tools
                .iter()
                .copied()
                .filter(|tool| vocabularies[*tool].contains(&word))
                .collect();
            users
                .iter()
                .for_each(|tool| scores[*tool] += 1.0 / users.len() as f32);
        }
        tools.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
        tools
    }
}

/// Lower-case words. Each Chinese character counts as one.
pub(crate) fn words(text: &str) -> impl Iterator<Item = String> {
    static WORD: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r"\p{Han}|[\p{L}\p{N}--\p{Han}]+").expect("a valid regex")
    });
    WORD.find_iter(text)
        .map(|word| word.as_str().to_lowercase())
}
