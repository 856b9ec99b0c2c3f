//! The tiers that follow the filter: the encoder or the user's own classifier, the LLM judge, and
//! the LLM rewrite.

mod classifier;
mod llm;

use std::sync::Arc;
use std::time::Duration;

use ndarray::{Array1, Axis};
use signalbox_inference::Embedder;
use signalbox_intent::Model;
use signalbox_intent::belief::Belief;
use signalbox_intent::text::Text;
use signalbox_protocol::callout::Skipped;
use signalbox_protocol::history::History;
use signalbox_protocol::understand::parts::ByScript;
use signalbox_protocol::understand::{FollowUp, Language, Tier, Understanding};

pub(super) use self::classifier::OwnClassifier;
pub use self::llm::{Ask, AskError, Prompt};
use self::llm::{Judge, LlmRewriter};
use super::examples::Example;
use super::fit::{EncoderHead, READABLE};
use super::{IntentsConfig, Result, RewriteConfig};

/// The sidecar's tier.
pub(super) enum SecondOpinion {
    Encoder(Arc<Embedder>, Box<EncoderHead>),
    Classifier(Box<OwnClassifier>),
}

/// The sidecar's tier, and the filter's model whose verdict it revises.
pub(super) struct SecondTier {
    pub model: Model,
    pub opinion: SecondOpinion,
    /// Whether held-out examples showed that the opinion is worth having.
    pub helps: ByScript<bool>,
}

/// Improves on the filter's [`Understanding`] when that has `wants_sidecar` set: first
/// [`reconsider`](Self::reconsider), which computes, and then [`consult`](Self::consult), which
/// waits.
pub struct Refiner {
    pub(super) intents: Vec<String>,
    pub(super) second_tier: Option<SecondTier>,
    judge: Option<Judge>,
    rewriter: Option<LlmRewriter>,
}

impl Refiner {
    pub(super) fn new(
        config: &IntentsConfig,
        rewrite: &RewriteConfig,
        intents: &[String],
        examples: &[Example],
    ) -> Self {
        let (judge, rewriter) = (
            Judge::new(config, examples),
            rewrite.llm.clone().map(LlmRewriter),
        );
        Self {
            intents: intents.to_vec(),
            second_tier: None,
            judge,
            rewriter,
        }
    }

    /// The upstreams that it may ask, each with the place in the config that names it.
    pub fn upstreams(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let judge = self
            .judge
            .iter()
            .map(|judge| ("intents/judge/upstream", judge.config.upstream.as_str()));
        judge.chain(
            self.rewriter
                .iter()
                .map(|rewriter| ("rewrite/llm/upstream", rewriter.0.upstream.as_str())),
        )
    }

    /// The longest that it waits for upstreams, which a callout's own timeout must allow for.
    pub fn longest_wait(&self) -> Duration {
        let judge = self.judge.as_ref().map(|judge| judge.config.timeout_ms);
        Duration::from_millis(
            judge
                .max(self.rewriter.as_ref().map(|it| it.0.timeout_ms))
                .unwrap_or(0),
        )
    }

    /// Whether the sidecar's tier has a say on this message.
    pub fn would_reconsider(&self, understanding: &Understanding) -> bool {
        self.second_tier
            .as_ref()
            .zip(understanding.doubt.as_ref())
            .is_some_and(|(tier, doubt)| {
                let reads = match &tier.opinion {
                    SecondOpinion::Encoder(encoder, _) => {
                        encoder.understands(&doubt.text) >= READABLE
                    }
                    SecondOpinion::Classifier(_) => true,
                };
                reads && *tier.helps.get(understanding.language == Language::Zh)
            })
    }

    /// The verdict of the sidecar's tier, unless its model fails. Blocks for a few milliseconds.
    pub fn reconsider(&self, mut understanding: Understanding) -> Option<Understanding> {
        let (tier, doubt) = self.second_tier.as_ref().zip(understanding.doubt.clone())?;
        let belief = tier.believe(&doubt.text, understanding.language);
        let belief = belief
            .inspect_err(|error| tracing::error!("the sidecar's intent tier failed: {error}"))
            .ok()?;
        let belief = belief.in_context(
            &Belief::from_scores(&doubt.context),
            understanding.follow_up,
        );
        belief.settle(Some(&tier.model), &mut understanding);
        Some(Understanding {
            tier: Tier::Sidecar,
            ..understanding
        })
    }

    /// Asks the judge and the LLM rewrite, side by side, where they apply to `text`, the newest
    /// user message.
    ///
    /// One that fails or is late leaves the earlier result standing, and is named in the list that
    /// is returned.
    pub async fn consult(
        &self,
        understanding: &mut Understanding,
        text: &str,
        history: &(dyn History + Sync),
        upstreams: &dyn Ask,
    ) -> Vec<Skipped> {
        understanding.wants_sidecar = false;
        let rewriter = self
            .rewriter
            .as_ref()
            .filter(|_| understanding.follow_up != FollowUp::No);
        let judge = self.judge.as_ref().zip(understanding.doubt.take());
        let (rewritten, judged) = tokio::join!(
            async { Some(rewriter?.rewrite(text, history, upstreams).await) },
            async {
                let (judge, doubt) = judge?;
                Some(
                    judge
                        .settle(understanding, &doubt.text, history, upstreams)
                        .await,
                )
            },
        );
        let rewritten = rewritten.map(|query| query.map(|query| understanding.query = query));
        let failures = [(Skipped::Judge, judged), (Skipped::Rewrite, rewritten)]
            .into_iter()
            .filter_map(|(step, outcome)| {
                let cause = outcome?.err()?;
                tracing::warn!("skipped the LLM {}: {cause}", step.as_str());
                Some(step)
            });
        failures.collect()
    }
}

impl SecondTier {
    fn believe(&self, text: &str, language: Language) -> Result<Belief<'_>> {
        let tokens = Text::new(text.to_owned());
        Ok(match &self.opinion {
            SecondOpinion::Encoder(encoder, head) => {
                let vector = head
                    .lens
                    .apply(Array1::from(encoder.embed_query(text)?).insert_axis(Axis(0)));
                let candidates = head.weigh(
                    tokens.view(),
                    vector.row(0),
                    &self.model.weigh(tokens.view()).logits,
                );
                Belief::calibrated(
                    &candidates,
                    head.calibration.get(language == Language::Zh),
                    |it| self.model.name(it),
                )
            }
            SecondOpinion::Classifier(own) => {
                own.revise(&self.model.believe(tokens.view()), own.run(text)?)
            }
        })
    }
}

impl std::fmt::Debug for Refiner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Refiner")
            .field("upstreams", &self.upstreams().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
