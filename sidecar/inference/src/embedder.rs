//! Turns text into unit vectors.

mod config;
mod profile;
mod remote;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use crate::ModelSource;
use parking_lot::Mutex;

pub use self::config::{
    DEFAULT_MODEL, EmbedderConfig, EmbedderSettings, MULTILINGUAL_MODEL, Pooling,
};
use self::profile::Profile;
use self::remote::Server;
use crate::model::{Lane, Layers, Output, Transformer, Vocabulary};
use crate::{Error, Result, cores};
use signalbox_search::latin_share;
use signalbox_search::{Probe, dot};

/// Fewer texts than this do not repay starting a thread and its session.
const TEXTS_PER_THREAD: usize = 16;

enum Backend {
    Local(Transformer),
    Remote(Server, Option<Vocabulary>),
}

/// An embedding model. Its methods block, and may be called from any number of threads.
pub struct Embedder {
    name: String,
    backend: Backend,
    profile: Profile,
    dimensions: usize,
    multilingual: bool,
    fingerprint: String,
    baseline: OnceLock<f32>,
}

impl Embedder {
    /// Loads the model, downloading it if need be. Equal configs share one instance.
    pub fn open(config: &EmbedderConfig, base_dir: &Path) -> Result<Arc<Self>> {
        Self::open_at(config, base_dir, Layers::Last)
    }

    /// As [`open`](Self::open), but each vector is followed by the mean of the model's middle
    /// layer, if that is found.
    ///
    /// The last layer is trained to match topics. The middle one still tells a command from a
    /// question about it.
    pub fn open_with_middle_layer(config: &EmbedderConfig, base_dir: &Path) -> Result<Arc<Self>> {
        Self::open_at(config, base_dir, Layers::LastAndMiddle)
    }

    fn open_at(config: &EmbedderConfig, base_dir: &Path, layers: Layers) -> Result<Arc<Self>> {
        type Key = (EmbedderSettings, Option<ModelSource>, Layers);
        static OPEN: Mutex<Vec<(Key, Weak<Embedder>)>> = Mutex::new(Vec::new());

        let settings = &config.0;
        let files = if settings.url.is_some() {
            settings.tokenizer.as_ref()
        } else {
            Some(&settings.model)
        };
        let key = (
            settings.clone(),
            files
                .map(|name| ModelSource::locate(name, base_dir))
                .transpose()?,
            layers,
        );
        let mut open = OPEN.lock();
        open.retain(|(_, embedder)| embedder.strong_count() > 0);
        if let Some(shared) = open
            .iter()
            .filter(|(known, _)| *known == key)
            .find_map(|(_, weak)| weak.upgrade())
        {
            return Ok(shared);
        }
        let embedder = Arc::new(Self::load(settings, key.1.as_ref(), layers)?);
        open.push((key, Arc::downgrade(&embedder)));
        Ok(embedder)
    }

    fn load(
        settings: &EmbedderSettings,
        source: Option<&ModelSource>,
        layers: Layers,
    ) -> Result<Self> {
        let name = &settings.model;
        let profile = Profile::of(settings, source.filter(|_| settings.url.is_none()))?;
        let mut identity = blake3::Hasher::new();
        identity.update(serde_json::json!(profile).to_string().as_bytes());
        let (backend, multilingual) = match (&settings.url, source) {
            (None, Some(source)) => {
                let file = settings.file.as_deref();
                let model = Transformer::open(
                    name,
                    source,
                    file,
                    settings.runtime,
                    profile.max_tokens,
                    layers,
                )?;
                if model.reads_middle_layer {
                    identity.update(b"and the middle layer");
                }
                for file in &model.files {
                    identity.update_reader(std::fs::File::open(file)?)?;
                }
                let multilingual = model.tokenizer.reads_chinese();
                (Backend::Local(model), multilingual)
            }
            (url, source) => {
                // Servers that hold one model ignore the name, so the address is part of the
                // identity too.
                identity.update(
                    serde_json::json!([url, name, settings.tokenizer])
                        .to_string()
                        .as_bytes(),
                );
                let tokenizer = source
                    .map(|source| Vocabulary::read(&source.file("tokenizer.json")?))
                    .transpose()?;
                let multilingual = tokenizer.as_ref().is_none_or(Vocabulary::reads_chinese);
                (
                    Backend::Remote(
                        Server::new(url.as_deref().unwrap_or_default(), settings)?,
                        tokenizer,
                    ),
                    multilingual,
                )
            }
        };
        let mut embedder = Self {
            name: name.clone(),
            backend,
            profile,
            dimensions: settings
                .dimensions
                .filter(|_| layers == Layers::Last)
                .unwrap_or(0),
            multilingual: settings.multilingual.unwrap_or(multilingual),
            fingerprint: identity.finalize().to_hex()[..32].to_owned(),
            baseline: OnceLock::new(),
        };
        if embedder.dimensions == 0 || !embedder.is_remote() {
            embedder.dimensions = embedder.embed_query("warm up")?.len();
        }
        Ok(embedder)
    }

    /// The vector of a query.
    pub fn embed_query(&self, text: &str) -> Result<Vec<f32>> {
        self.embed_now(format!("{}{text}", self.profile.query_prefix))
    }

    fn embed_now(&self, text: String) -> Result<Vec<f32>> {
        self.finish(match &self.backend {
            Backend::Local(model) => {
                pool(model.run(&text, None, Lane::Query)?, self.profile.pooling)
            }
            Backend::Remote(server, _) => server.embed_query(self.clip(text))?,
        })
    }

    /// The vectors of documents, in order. Under a local model, none depends on the others.
    pub fn embed_documents(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let prefixed = texts
            .iter()
            .map(|text| format!("{}{text}", self.profile.document_prefix));
        let vectors = match &self.backend {
            Backend::Local(model) => in_parallel(&prefixed.collect::<Vec<_>>(), |text| {
                model
                    .run(text, None, Lane::Document)
                    .map(|output| pool(output, self.profile.pooling))
            })?,
            Backend::Remote(server, _) => {
                server.embed_documents(&prefixed.map(|text| self.clip(text)).collect::<Vec<_>>())?
            }
        };
        vectors
            .into_iter()
            .map(|vector| self.finish(vector))
            .collect()
    }

    /// Servers refuse a text that is empty or over their limit, where a local model would cut it.
    fn clip(&self, mut text: String) -> String {
        text.truncate(text.floor_char_boundary(self.profile.max_tokens * 8));
        while self.count_tokens(&text) > self.profile.max_tokens - 2 {
            text.truncate(text.floor_char_boundary(text.len() * 9 / 10));
        }
        if text.is_empty() {
            " ".to_owned()
        } else {
            text
        }
    }

    fn finish(&self, mut vector: Vec<f32>) -> Result<Vec<f32>> {
        if self.dimensions != 0 && vector.len() != self.dimensions {
            let cause = format!(
                "it gave {} dimensions where {} were expected",
                vector.len(),
                self.dimensions
            );
            return Err(Error::model(&self.name, cause));
        }
        let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
        if !length.is_normal() {
            return Err(Error::model(
                &self.name,
                "it gave a vector that is empty, zero or not finite",
            ));
        }
        vector.iter_mut().for_each(|value| *value /= length);
        Ok(vector)
    }

    /// The length of `text` in the model's tokens: a cautious estimate for a server whose tokenizer
    /// is not named.
    pub fn count_tokens(&self, text: &str) -> usize {
        match &self.backend {
            Backend::Local(Transformer { tokenizer, .. }) | Backend::Remote(_, Some(tokenizer)) => {
                tokenizer.count(text)
            }
            Backend::Remote(_, None) => text.len().div_ceil(3),
        }
    }

    /// The most tokens that the model reads.
    pub fn max_tokens(&self) -> usize {
        self.profile.max_tokens
    }

    /// The most tokens of a document that the model reads, after its prefix and special tokens.
    pub fn max_document_tokens(&self) -> usize {
        self.profile
            .max_tokens
            .saturating_sub(2 + self.count_tokens(&self.profile.document_prefix))
    }

    /// How much of `text` is in a script that the model reads, from 0 to 1.
    pub fn understands(&self, text: &str) -> f32 {
        if self.multilingual {
            1.0
        } else {
            latin_share(text)
        }
    }

    /// The cosine of unrelated texts: near 0 for MiniLM, near 0.7 for E5. It is measured once.
    pub fn baseline(&self) -> Result<f32> {
        const QUESTIONS: [&str; 3] = [
            "How long should bread dough rise?",
            "Who won the cup final?",
            "Why does my build fail to link?",
        ];
        const STATEMENTS: [&str; 3] = [
            "The glacier retreated by two kilometres during the last century.",
            "Tenants must give written notice one month before they leave.",
            "Her second symphony was first performed in the spring.",
        ];
        if let Some(&baseline) = self.baseline.get() {
            return Ok(baseline);
        }
        let embed = |prefix: &str, texts: [&str; 3]| -> Result<Vec<_>> {
            texts
                .iter()
                .map(|text| self.embed_now(format!("{prefix}{text}")))
                .collect()
        };
        let questions = embed(&self.profile.query_prefix, QUESTIONS)?;
        let statements = embed(&self.profile.document_prefix, STATEMENTS)?;
        let sum: f32 = questions
            .iter()
            .flat_map(|a| statements.iter().map(|b| dot(a, b)))
            .sum();
        Ok(*self.baseline.get_or_init(|| (sum / 9.0).clamp(0.0, 0.95)))
    }

    /// A search for `text`, whose `vector` came from this model. It says how far that vector can be
    /// trusted.
    pub fn probe<'a>(&self, text: &'a str, vector: &'a [f32], k: usize) -> Result<Probe<'a>> {
        let probe = Probe::new(text, vector, k);
        // A few Latin names in a Chinese sentence do not make its vector mean anything.
        let understood = ((self.understands(probe.text) - 0.7) / 0.25).clamp(0.0, 1.0);
        Ok(Probe {
            understood,
            baseline: self.baseline()?,
            ..probe
        })
    }

    /// The length of the vectors.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// How many layers of equal length a vector is made of.
    pub fn layers(&self) -> usize {
        if matches!(&self.backend, Backend::Local(model) if model.reads_middle_layer) {
            2
        } else {
            1
        }
    }

    /// Changes whenever the vectors would: it covers the weights, tokenizer, pooling, prefixes and
    /// length.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The model, as the config names it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether texts leave this process.
    pub fn is_remote(&self) -> bool {
        matches!(self.backend, Backend::Remote(..))
    }
}

impl std::fmt::Debug for Embedder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Embedder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

fn pool(
    Output {
        values,
        middle,
        width,
    }: Output,
    pooling: Pooling,
) -> Vec<f32> {
    let mut pooled = pool_layer(&values, width, pooling);
    pooled.extend(
        middle
            .into_iter()
            .flat_map(|tokens| pool_layer(&tokens, width, Pooling::Mean)),
    );
    pooled
}

/// A graph that pools for itself gives one row, which every mode leaves as it is. The mean needs no
/// division, since the vector is normalised next.
fn pool_layer(values: &[f32], width: usize, pooling: Pooling) -> Vec<f32> {
    let mut tokens = values.chunks_exact(width.max(1));
    let first = if pooling == Pooling::LastToken {
        tokens.next_back()
    } else {
        tokens.next()
    };
    let mut pooled = first.unwrap_or_default().to_vec();
    for token in tokens {
        let pairs = pooled.iter_mut().zip(token);
        match pooling {
            Pooling::Mean => pairs.for_each(|(sum, value)| *sum += value),
            Pooling::Max => pairs.for_each(|(max, value)| *max = max.max(*value)),
            Pooling::Cls | Pooling::LastToken => break,
        }
    }
    pooled
}

/// Maps on threads of the caller's own, which inherit its priority, so that a background build
/// stays in the background.
pub fn in_parallel<T: Sync, U: Send + Sync, E: Send + Sync>(
    items: &[T],
    map: impl Fn(&T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let results: Vec<OnceLock<Result<U, E>>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { break };
            if results[index].get_or_init(|| map(item)).is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..cores().min(items.len() / TEXTS_PER_THREAD) {
            scope.spawn(work);
        }
        work();
    });
    results
        .into_iter()
        .filter_map(OnceLock::into_inner)
        .collect()
}
