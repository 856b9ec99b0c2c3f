//! The tiers that follow the filter: the encoder or the user's own classifier, the LLM judge, and the LLM rewrite.

mod classifier;
mod llm;

use std::sync::Arc;
use std::time::Duration;

use ndarray::aview1;
use signalbox_core::understand::belief::Belief;
use signalbox_core::understand::text::Text;
use signalbox_core::understand::{History, Model};
use signalbox_protocol::understand::parts::ByScript;
use signalbox_protocol::understand::{Doubt, FollowUp, Language, Tier, Understanding};
use signalbox_search::Embedder;

pub(super) use self::classifier::OwnClassifier;
pub use self::llm::{Ask, AskError, Prompt};
use self::llm::{Judge, LlmRewriter};
use super::examples::Example;
use super::fit::EncoderHead;
use super::{IntentsConfig, Result, RewriteConfig};

/// The sidecar's tier.
pub(super) enum SecondOpinion {
    Encoder(Arc<Embedder>, EncoderHead),
    Classifier(Box<OwnClassifier>),
}

struct Funnel {
    model: Model,
    opinion: Option<SecondOpinion>,
    /// Whether held-out examples showed that the opinion is worth having.
    helps: ByScript<bool>,
}

/// Improves on the filter's [`Understanding`] when that has `wants_sidecar` set.
pub struct Refiner {
    funnel: Option<Arc<Funnel>>,
    judge: Option<Judge>,
    rewriter: Option<LlmRewriter>,
}

impl Refiner {
    pub(super) fn new(intents: &IntentsConfig, rewrite: &RewriteConfig, examples: &[Example]) -> Self {
        Self { funnel: None, judge: Judge::new(intents, examples), rewriter: rewrite.llm.clone().map(LlmRewriter) }
    }

    pub(super) fn attach(&mut self, model: Model, opinion: Option<SecondOpinion>, helps: ByScript<bool>) {
        self.funnel = Some(Arc::new(Funnel { model, opinion, helps }));
    }

    /// The upstreams that it may ask, each with the place in the config that names it.
    pub fn upstreams(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let judge = self.judge.iter().map(|judge| ("intents/judge/upstream", judge.config.upstream.as_str()));
        judge.chain(self.rewriter.iter().map(|rewriter| ("rewrite/llm/upstream", rewriter.0.upstream.as_str())))
    }

    /// The longest that it waits for upstreams, which a callout's own timeout must allow for.
    pub fn longest_wait(&self) -> Duration {
        let judge = self.judge.as_ref().map(|judge| judge.config.timeout_ms);
        Duration::from_millis(judge.max(self.rewriter.as_ref().map(|it| it.0.timeout_ms)).unwrap_or(0))
    }

    /// Runs the later tiers on `text`, the newest user message.
    ///
    /// A step that fails or is late leaves the earlier result standing, and is named in the list that is returned.
    pub async fn refine(
        &self,
        understanding: &mut Understanding,
        text: &str,
        history: &(dyn History + Sync),
        upstreams: &dyn Ask,
    ) -> Vec<&'static str> {
        let rewriter = self.rewriter.as_ref().filter(|_| understanding.follow_up != FollowUp::No);
        let rewrite = async { Some(rewriter?.rewrite(text, history, upstreams).await) };
        let (mut skipped, rewritten) = tokio::join!(self.classify(understanding, history, upstreams), rewrite);
        match rewritten {
            Some(Ok(query)) => understanding.query = query,
            Some(Err(cause)) => skip("rewrite", &cause, &mut skipped),
            None => {}
        }
        understanding.wants_sidecar = false;
        skipped
    }

    async fn classify(
        &self,
        understanding: &mut Understanding,
        history: &(dyn History + Sync),
        upstreams: &dyn Ask,
    ) -> Vec<&'static str> {
        let mut skipped = Vec::new();
        let Some((doubt, funnel)) = understanding.doubt.take().zip(self.funnel.clone()) else { return skipped };
        let (message, first) = (doubt.text.clone(), understanding.clone());
        let second = tokio::task::spawn_blocking(move || funnel.reconsider(first, &doubt)).await;
        match second.map_err(AskError::from).and_then(|second| Ok(second?)) {
            Ok(second) => *understanding = second,
            Err(cause) => skip("intent", &cause, &mut skipped),
        }
        if let Some(judge) = &self.judge
            && let Err(cause) = judge.settle(understanding, &message, history, upstreams).await
        {
            skip("judge", &cause, &mut skipped);
        }
        skipped
    }
}

fn skip(step: &'static str, cause: &AskError, skipped: &mut Vec<&'static str>) {
    tracing::warn!("skipped the {step} step: {cause}");
    skipped.push(step);
}

impl Funnel {
    fn reconsider(&self, mut understanding: Understanding, doubt: &Doubt) -> Result<Understanding> {
        let chinese = understanding.language == Language::Zh;
        let text = Text::new(doubt.text.clone());
        let belief = match self.opinion.as_ref().filter(|_| *self.helps.get(chinese)) {
            Some(SecondOpinion::Encoder(encoder, head)) if encoder.understands(&doubt.text) >= super::fit::READABLE => {
                let candidates =
                    head.weigh(aview1(&encoder.embed_query(&doubt.text)?), &self.model.weigh(text.view()).logits);
                Belief::calibrated(&candidates, head.calibration.get(chinese), |intent| self.model.name(intent))
            }
            Some(SecondOpinion::Classifier(classifier)) => {
                classifier.revise(&self.model.believe(text.view()), classifier.run(&doubt.text)?)
            }
            _ => return Ok(understanding),
        };
        let belief = belief.in_context(&Belief::from_scores(&doubt.context), understanding.follow_up);
        belief.settle(Some(&self.model), &mut understanding);
        understanding.tier = Tier::Sidecar;
        Ok(understanding)
    }
}

impl std::fmt::Debug for Refiner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Refiner").field("upstreams", &self.upstreams().collect::<Vec<_>>()).finish_non_exhaustive()
    }
}
