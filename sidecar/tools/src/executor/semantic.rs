//! Finds a cached result whose text argument means the same as a call's.
//!
//! Embeddings barely tell `order 1234` from `order 1243`, or today from tomorrow. So texts are
//! compared only within a group that has the same literals, in the same order, and the same other
//! arguments.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock},
};

use moka::sync::Cache;
use regex::Regex;
use serde_json::{Value, json};
use signalbox_search::dot;
use tokio::time::Instant;

use super::{cache::Stored, invocation::Invocation};
use crate::{Tool, descriptor::policy::CachePolicy, metrics};

const MAX_TEXTS: u64 = 20_000;
const MAX_TEXTS_PER_GROUP: usize = 512;
const MAX_TOOLS: u64 = 10_000;
/// A longer text may differ past the point at which the embedder stops reading.
const MAX_TEXT_BYTES: usize = 400;
/// Below this the embedder cannot read the text's script, and all such texts look alike to it.
const MIN_UNDERSTOOD: f32 = 0.9;
/// After a disagreement, the threshold is set this far above the similarity that misled.
const TIGHTENING: f32 = 0.01;

static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        // Anything with a digit, together with its sign, unit and separators.
        r"[[:graph:]\p{Sc}−]*\p{N}[[:graph:]\p{N}]*",
        // Ids without digits: addresses, paths, snake_case, quoted text, codes and capitalised
        // names.
        r#"[[:alnum:]]*(?:[-_@#/\\:+.]+[[:alnum:]]+)+|"[^"]+"|“[^”]+”|「[^」]+」|[A-Z]\+\+|\p{Ll}*\p{Lu}[\p{Ll}\p{Lu}]*"#,
        // Numbers, dates and negation in words.
        r"(?i-u:\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen(?:th)?|half|quarter
            |(?:twen|thir|for|fif|six|seven|eigh|nine)(?:ty|tieth)|hundreds?|thousands?|\w+illions?|dozen|once|twice
            |single|double|triple|minus|first|second|third|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf)th
            |jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?|oct(?:ober)?
            |nov(?:ember)?|dec(?:ember)?|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?s?
            |today|tonight|tomorrow|yesterday|morning|noon|afternoon|evening|night|midnight|spring|summer|autumn|fall
            |winter|(?:minute|hour|day|week|weekend|weekday|month|year)s?|last|next|previous|ago|before|after
            |no|not|never|without|cannot|\w+n't)\b)",
        r"[零〇一二两三四五六七八九十百千万亿半壹贰叁肆伍陆柒捌玖拾佰仟今明昨前后去本上下早晚午年月周日天春夏秋冬不没无非]",
    ];
    let pattern: String = patterns.join("|").split_whitespace().collect();
    Regex::new(&pattern).expect("a valid regex")
});

/// The parts of a text that must match exactly.
fn literals(text: &str) -> Vec<String> {
    let text = text.trim_start();
    // A capital that only begins the text marks no name.
    let mut letters = text.chars();
    let text = match (letters.next(), letters.clone().next()) {
        (Some(first), Some(second)) if second.is_lowercase() => {
            first.to_lowercase().chain(letters).collect()
        }
        _ => text.to_owned(),
    };
    let found = LITERAL
        .find_iter(&text)
        .map(|found| found.as_str().trim_end_matches(['.', ',', '?', '!']));
    found
        .filter(|literal| *literal != "I")
        .map(str::to_owned)
        .collect()
}

/// The texts that this replica has seen. The results themselves are in the shared cache.
pub(super) struct SemanticIndex {
    groups: Cache<String, Arc<VecDeque<Arc<Known>>>>,
    /// Thresholds that disagreements have raised, by the tool's revision.
    raised: Cache<String, f32>,
}

struct Known {
    vector: Vec<f32>,
    cache_key: String,
}

pub(super) struct Probe {
    group: String,
    vector: Vec<f32>,
}

pub(super) struct Similar {
    pub stored: Stored,
    /// Whether this match is to be checked against a real call instead of being served.
    pub is_sampled: bool,
    similarity: f32,
}

impl Default for SemanticIndex {
    fn default() -> Self {
        let groups = Cache::builder()
            .max_capacity(MAX_TEXTS)
            .weigher(|_, texts: &Arc<VecDeque<_>>| texts.len() as u32);
        Self {
            groups: groups.build(),
            raised: Cache::new(MAX_TOOLS),
        }
    }
}

impl SemanticIndex {
    pub fn remember(&self, Probe { group, vector }: Probe, cache_key: &str) {
        self.groups.entry(group).and_upsert_with(|known| {
            let mut texts = known
                .map(|known| VecDeque::clone(known.value()))
                .unwrap_or_default();
            texts.retain(|text| text.cache_key != cache_key);
            texts.push_front(
                Known {
                    vector,
                    cache_key: cache_key.to_owned(),
                }
                .into(),
            );
            texts.truncate(MAX_TEXTS_PER_GROUP);
            texts.into()
        });
    }

    pub fn verify(&self, tool: &Tool, similar: &Similar, real: &Value) {
        let agrees = similar.stored.data == *real;
        metrics::SEMANTIC_CHECKS
            .with_label_values(&[tool.name(), if agrees { "agreed" } else { "disagreed" }])
            .inc();
        if !agrees {
            let needed = similar.similarity + TIGHTENING;
            let raise = |old: Option<moka::Entry<_, f32>>| {
                old.map_or(needed, |old| old.value().max(needed))
            };
            let threshold = self
                .raised
                .entry_by_ref(&tool.revision)
                .and_upsert_with(raise)
                .into_value();
            tracing::info!(
                tool = tool.name(),
                threshold,
                "a semantic match was wrong, so the threshold is raised"
            );
        }
    }
}

impl Invocation<'_> {
    /// The call's text, embedded, if the tool matches by meaning and the embedder can be trusted
    /// with the text.
    pub(super) async fn semantic_probe(&self, policy: &CachePolicy) -> Option<Probe> {
        let argument = &policy.semantic.as_ref()?.argument;
        let text = self
            .arguments
            .get(argument)?
            .as_str()
            .filter(|text| text.len() <= MAX_TEXT_BYTES)?
            .to_owned();
        let mut others = self.arguments.clone();
        others.insert(argument.clone(), json!(literals(&text)));
        // A slow embedder costs a miss, not the call.
        let patience = self.deadline.saturating_duration_since(Instant::now()) / 4;
        let embedding = self.loaded.selector.within(patience, move |selector| {
            let embedder = selector
                .embedder()
                .ok()
                .filter(|embedder| embedder.understands(&text) >= MIN_UNDERSTOOD)?;
            Some((
                embedder.embed_query(&text).ok()?,
                embedder.fingerprint().to_owned(),
            ))
        });
        let (vector, model) = embedding.await??;
        Some(Probe {
            group: self.cache_key(policy, others) + &model,
            vector,
        })
    }

    pub(super) async fn find_similar(
        &self,
        policy: &CachePolicy,
        probe: &Probe,
    ) -> Option<Similar> {
        let (index, semantic) = (&self.shared.semantic, policy.semantic.as_ref()?);
        let threshold = index
            .raised
            .get(&self.tool.revision)
            .unwrap_or(semantic.threshold);
        let texts = index.groups.get(&probe.group)?;
        let scored = texts
            .iter()
            .map(|known| (dot(&known.vector, &probe.vector), known));
        let mut matches: Vec<_> = scored
            .filter(|(similarity, _)| *similarity >= threshold)
            .collect();
        matches.sort_by(|a, b| b.0.total_cmp(&a.0));
        // The nearest may have expired. Each look can be a trip to Redis, so only a few are tried.
        for (similarity, known) in matches.into_iter().take(3) {
            if let Some(stored) = self.read_fresh(policy, &known.cache_key).await {
                return Some(Similar {
                    stored,
                    is_sampled: fastrand::f32() < semantic.verify,
                    similarity,
                });
            }
        }
        None
    }
}

#[cfg(test)]
mod tests;
