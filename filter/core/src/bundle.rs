//! A loaded bundle: all that is needed to decide requests under one config.

mod loader;

use std::sync::Arc;

use signalbox_intent::{Model, Rewriter, Rules};
use signalbox_protocol::VERSION;
use signalbox_protocol::bundle::PartKind;
use signalbox_protocol::history::History;
use signalbox_protocol::policy::{Policy, Upstream};
use signalbox_protocol::understand::Understanding;

pub use self::loader::{Loader, Need};
use crate::guard::Guard;
use crate::tokens::Counter;

/// Why a bundle is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BundleError {
    /// The sidecar speaks another version of the protocol.
    #[error(
        "the sidecar speaks protocol {0} and this filter {VERSION}; run the same release of both"
    )]
    Version(u32),
    /// The manifest cannot be used.
    #[error("the manifest is malformed: {0}")]
    Manifest(String),
    /// A chunk is not the one that was asked for.
    #[error("a chunk does not match its digest")]
    Digest,
    /// A part cannot be loaded.
    #[error("the {0:?} part is malformed: {1}")]
    Part(PartKind, String),
}

fn missing_part() -> BundleError {
    BundleError::Manifest("it lacks the policy, the rewriter or the rules".into())
}

/// One part, ready to use. Bundles that have a part in common share it.
#[derive(Clone)]
enum LoadedPart {
    Policy(Arc<Policy>, Arc<Guard>),
    Rewriter(Arc<Rewriter>),
    Rules(Arc<Rules>),
    Model(Arc<Model>),
    Tokenizer(Arc<Counter>),
}

impl LoadedPart {
    fn load(kind: PartKind, content: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        Ok(match kind {
            PartKind::Policy => {
                let policy: Policy = postcard::from_bytes(content)?;
                let guard = Guard::new(&policy.deny)?;
                Self::Policy(Arc::new(policy), Arc::new(guard))
            }
            PartKind::Rewriter => Self::Rewriter(Arc::new(Rewriter::load(content)?)),
            PartKind::Rules => Self::Rules(Arc::new(Rules::load(content)?)),
            PartKind::Model => Self::Model(Arc::new(Model::load(content)?)),
            PartKind::Tokenizer => Self::Tokenizer(Arc::new(Counter::load(content)?)),
        })
    }
}

/// One config, loaded. A request keeps the bundle that it began with.
pub struct Bundle {
    /// The manifest's id.
    pub id: String,
    /// Routes, upstreams, tenants and limits.
    pub policy: Arc<Policy>,
    /// The deny patterns.
    pub guard: Arc<Guard>,
    rewriter: Arc<Rewriter>,
    rules: Arc<Rules>,
    model: Option<Arc<Model>>,
    tokenizers: Vec<Arc<Counter>>,
    estimator: Arc<Counter>,
}

impl Bundle {
    fn assemble(
        id: String,
        parts: Vec<LoadedPart>,
        estimator: Arc<Counter>,
    ) -> Result<Self, BundleError> {
        let mut policy = None;
        let mut rewriter = None;
        let mut rules = None;
        let mut model = None;
        let mut tokenizers = Vec::new();
        for part in parts {
            match part {
                LoadedPart::Policy(part, guard) => policy = Some((part, guard)),
                LoadedPart::Rewriter(part) => rewriter = Some(part),
                LoadedPart::Rules(part) => rules = Some(part),
                LoadedPart::Model(part) => model = Some(part),
                LoadedPart::Tokenizer(part) => tokenizers.push(part),
            }
        }
        let (policy, guard) = policy.ok_or_else(missing_part)?;
        let rewriter = rewriter.ok_or_else(missing_part)?;
        let rules = rules.ok_or_else(missing_part)?;
        Ok(Self {
            id,
            policy,
            guard,
            rewriter,
            rules,
            model,
            tokenizers,
            estimator,
        })
    }

    /// Rewrites and classifies `text`.
    pub fn understand(&self, text: &str, history: &dyn History) -> Understanding {
        signalbox_intent::understand(
            &self.rewriter,
            &self.rules,
            self.model.as_deref(),
            text,
            history,
        )
    }

    /// Readies the query for a search.
    pub fn complete(&self, understanding: &mut Understanding, history: &dyn History) {
        signalbox_intent::complete(&self.rewriter, understanding, history);
    }

    /// Counts as `upstream`'s model does, or estimates where its tokenizer is not known.
    pub fn counter(&self, upstream: Option<&Upstream>) -> &Counter {
        upstream
            .and_then(|upstream| self.tokenizers.get(upstream.tokenizer?))
            .unwrap_or(&self.estimator)
    }
}
