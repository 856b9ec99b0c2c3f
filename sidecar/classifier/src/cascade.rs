//! The tiers that follow the filter: the encoder or the user's own classifier, the LLM judge, and
//! the LLM rewrite.

mod judge;
mod llm;
mod llm_rewrite;
mod second_tier;

use std::fmt;
use std::time::Duration;

use signalbox_protocol::callout::Skipped;
use signalbox_protocol::history::History;
use signalbox_protocol::understand::{FollowUp, Tier, Understanding};

use self::judge::{Judge, Judgement};
pub use self::llm::{Ask, AskError, Prompt};
use self::llm_rewrite::LlmRewriter;
pub(crate) use self::second_tier::{SecondModel, SecondTier};
use crate::config::{IntentsConfig, RewriteConfig};
use crate::examples::Example;

/// Improves on the filter's [`Understanding`] when that has `wants_sidecar` set: first
/// [`reconsider`](Self::reconsider), which computes, and then [`consult`](Self::consult), which
/// waits.
pub struct Refiner {
    intents: Vec<String>,
    second_tier: Option<SecondTier>,
    judge: Option<Judge>,
    rewriter: Option<LlmRewriter>,
}

impl Refiner {
    pub(crate) fn new(
        config: &IntentsConfig,
        rewrite: &RewriteConfig,
        intents: Vec<String>,
        examples: &[Example],
    ) -> Self {
        Self {
            intents,
            second_tier: None,
            judge: Judge::new(config, examples),
            rewriter: rewrite.llm.as_ref().map(LlmRewriter::new),
        }
    }

    pub(crate) fn set_second_tier(&mut self, second_tier: Option<SecondTier>) {
        self.second_tier = second_tier;
    }

    /// Every intent that a message can have.
    pub(crate) fn intents(&self) -> &[String] {
        &self.intents
    }

    /// The upstreams that it may ask, each with the place in the config that names it.
    pub fn upstreams(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let mut upstreams = Vec::new();
        if let Some(judge) = &self.judge {
            upstreams.push(("intents/judge/upstream", judge.llm.upstream.as_str()));
        }
        if let Some(rewriter) = &self.rewriter {
            upstreams.push(("rewrite/llm/upstream", rewriter.llm.upstream.as_str()));
        }
        upstreams.into_iter()
    }

    /// The longest that it waits for upstreams, which a callout's own timeout must allow for.
    pub fn longest_wait(&self) -> Duration {
        let judge = self.judge.as_ref().map(|judge| judge.llm.timeout());
        let rewriter = self.rewriter.as_ref();
        let rewrite = rewriter.map(|rewriter| rewriter.llm.timeout());
        judge.max(rewrite).unwrap_or_default()
    }

    /// Whether the sidecar's tier should classify this message.
    pub fn would_reconsider(&self, understanding: &Understanding) -> bool {
        let Some(tier) = &self.second_tier else {
            return false;
        };
        let Some(escalation) = &understanding.doubt else {
            return false;
        };
        tier.accepts(&escalation.text, understanding.language)
    }

    /// The decision of the sidecar's tier, unless its model fails. Blocks for a few milliseconds.
    pub fn reconsider(&self, mut understanding: Understanding) -> Option<Understanding> {
        let tier = self.second_tier.as_ref()?;
        let escalation = understanding.doubt.clone()?;
        if let Err(error) = tier.classify(&escalation, &mut understanding) {
            tracing::error!("the sidecar's intent tier failed: {error}");
            return None;
        }
        Some(understanding)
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
        client: &dyn Ask,
    ) -> Vec<Skipped> {
        let (query, judgement) = tokio::join!(
            self.ask_rewriter(understanding, text, history, client),
            self.ask_judge(understanding, history, client),
        );
        understanding.wants_sidecar = false;
        understanding.doubt = None;

        let mut skipped = Vec::new();
        match judgement {
            Ok(Some(judgement)) => {
                understanding.intent = judgement.intent;
                understanding.confidence = judgement.confidence;
                understanding.tier = Tier::Llm;
            }
            Ok(None) => {}
            Err(cause) => {
                tracing::warn!("skipped the LLM judge: {cause}");
                skipped.push(Skipped::Judge);
            }
        }
        match query {
            Ok(Some(query)) => understanding.query = query,
            Ok(None) => {}
            Err(cause) => {
                tracing::warn!("skipped the LLM rewrite: {cause}");
                skipped.push(Skipped::Rewrite);
            }
        }
        skipped
    }

    async fn ask_rewriter(
        &self,
        understanding: &Understanding,
        text: &str,
        history: &(dyn History + Sync),
        client: &dyn Ask,
    ) -> Result<Option<String>, AskError> {
        match &self.rewriter {
            Some(rewriter) if understanding.follow_up != FollowUp::No => {
                Ok(Some(rewriter.rewrite(text, history, client).await?))
            }
            _ => Ok(None),
        }
    }

    async fn ask_judge(
        &self,
        understanding: &Understanding,
        history: &(dyn History + Sync),
        client: &dyn Ask,
    ) -> Result<Option<Judgement>, AskError> {
        let Some((judge, escalation)) = self.judge.as_ref().zip(understanding.doubt.as_ref())
        else {
            return Ok(None);
        };
        judge
            .classify(understanding, &escalation.text, history, client)
            .await
    }
}

impl fmt::Debug for Refiner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let upstreams: Vec<_> = self.upstreams().collect();
        f.debug_struct("Refiner")
            .field("upstreams", &upstreams)
            .finish_non_exhaustive()
    }
}
