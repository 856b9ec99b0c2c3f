//! The result cache: fresh hits, one call for concurrent misses, and stale results while a tool is
//! down.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::time::timeout_at;

use super::execution::Execution;
use super::invocation::Invocation;
use super::semantic::{self, Query, literals};
use crate::descriptor::policy::CachePolicy;
use crate::digest::digest;
use crate::failure::Failure;
use crate::outcome::{CacheUse, Cut, Meta, Outcome};
use crate::status::Status;

/// The nearest text's result may have expired. Each read can be a trip to Redis, so only this many
/// are tried.
const MAX_NEIGHBOR_READS: usize = 3;
/// The embedder gets a quarter of the time left, so a slow one costs a miss and not the call.
const EMBEDDING_TIME_DIVISOR: u32 = 4;

/// The cache, as one call sees it.
pub(super) struct ResultCache<'a> {
    invocation: &'a Invocation<'a>,
    policy: &'a CachePolicy,
}

/// A stored result. Its age follows from the lifetime that it has left, so replicas' clocks do not
/// matter.
struct Stored {
    data: Value,
    cut: Vec<Cut>,
    age: Duration,
}

impl Stored {
    fn served_as(self, cache: CacheUse) -> Outcome {
        let stale = cache == CacheUse::Stale;
        let age_s = stale.then_some(self.age.as_secs());
        let meta = Meta {
            cached: true,
            cache: Some(cache),
            stale,
            age_s,
            cut: self.cut,
            ..Meta::default()
        };
        Outcome {
            status: Status::Ok,
            data: self.data,
            meta,
        }
    }
}

/// The result of a call whose text means the same.
struct SemanticMatch {
    stored: Stored,
    similarity: f32,
    /// Whether it is to be checked against a real call instead of being served.
    is_sampled: bool,
}

impl<'a> ResultCache<'a> {
    /// Gives nothing if the tool has no cache.
    pub fn of(invocation: &'a Invocation<'a>) -> Option<Self> {
        let policy = invocation.tool.descriptor.cache.as_ref()?;
        Some(Self { invocation, policy })
    }

    pub async fn get_or_execute(&self) -> Execution {
        let key = self.key(self.invocation.arguments.clone());
        // The flight is joined before the read, so that one which ends in between is not repeated.
        let flight = self.invocation.shared.flights.join(&key);
        if let Some(stored) = self.read_fresh(&key).await {
            return Execution::without_sending(stored.served_as(CacheUse::Hit));
        }
        let is_leader = AtomicBool::new(false);
        let mut shared_result = pin!(flight.result.get_or_try_init(|| async {
            is_leader.store(true, Ordering::Relaxed);
            let execution = self.on_miss(&key).await;
            // Running out of one caller's short deadline is no answer for the others: the next of
            // them leads.
            if self.invocation.has_short_deadline && execution.outcome.status == Status::Timeout {
                return Err(execution);
            }
            flight.close();
            Ok(execution)
        }));
        let result = match timeout_at(self.invocation.deadline, &mut shared_result).await {
            Ok(result) => result,
            // The leader keeps to the same deadline by itself, and has yet to tell the breaker.
            Err(_) if is_leader.load(Ordering::Relaxed) => shared_result.await,
            Err(_) => return Failure::timed_out().into(),
        };
        let mut execution = match result {
            Ok(shared) => shared.clone(),
            Err(own) => own,
        };
        if !is_leader.load(Ordering::Relaxed) {
            execution.outcome.meta.cache = Some(CacheUse::Joined);
            execution.outcome.meta.cached = execution.outcome.is_ok();
            execution.outcome.meta.retries = 0;
            execution.sent = false;
        }
        execution
    }

    pub async fn stale_result(&self) -> Option<Outcome> {
        if self.policy.stale_s == 0 {
            return None;
        }
        let key = self.key(self.invocation.arguments.clone());
        Some(self.read(&key).await?.served_as(CacheUse::Stale))
    }

    async fn on_miss(&self, key: &str) -> Execution {
        let query = self.semantic_query().await;
        let mut similar = match &query {
            Some(query) => self.find_similar(query).await,
            None => None,
        };
        if let Some(similar) = similar.take_if(|similar| !similar.is_sampled) {
            return Execution::without_sending(similar.stored.served_as(CacheUse::Similar));
        }

        let mut execution = self.invocation.execute().await;
        execution.outcome.meta.cache = Some(CacheUse::Miss);
        if !execution.outcome.is_ok() {
            return execution;
        }
        self.write(key, &execution.outcome).await;
        let index = &self.invocation.shared.semantic;
        if let Some(sampled) = similar {
            let agrees = sampled.stored.data == execution.outcome.data;
            index.record_check(self.invocation.tool, sampled.similarity, agrees);
        }
        if let Some(query) = query {
            index.insert(query, key);
        }
        execution
    }

    /// The call's text, embedded, if the tool matches by meaning and the embedder can be trusted
    /// with the text.
    async fn semantic_query(&self) -> Option<Query> {
        let invocation = self.invocation;
        let argument = &self.policy.semantic.as_ref()?.argument;
        let text = invocation.arguments.get(argument)?.as_str()?;
        let timeout = invocation.time_left() / EMBEDDING_TIME_DIVISOR;
        let embedding = semantic::embed(&invocation.generation.selector, text, timeout).await?;
        let mut exact_parts = invocation.arguments.clone();
        exact_parts.insert(argument.clone(), json!(literals(text)));
        Some(Query {
            group: self.key(exact_parts) + &embedding.model,
            vector: embedding.vector,
        })
    }

    async fn find_similar(&self, query: &Query) -> Option<SemanticMatch> {
        let policy = self.policy.semantic.as_ref()?;
        let index = &self.invocation.shared.semantic;
        let neighbors = index.search(query, self.invocation.tool, policy.threshold);
        for neighbor in neighbors.iter().take(MAX_NEIGHBOR_READS) {
            if let Some(stored) = self.read_fresh(neighbor.cache_key()).await {
                return Some(SemanticMatch {
                    stored,
                    similarity: neighbor.similarity,
                    is_sampled: fastrand::f32() < policy.verify,
                });
            }
        }
        None
    }

    fn key(&self, arguments: Map<String, Value>) -> String {
        let Invocation { tool, caller, .. } = self.invocation;
        let is_per_user = self.policy.per_user || tool.needs_user;
        let user = caller.user.as_ref().filter(|_| is_per_user);
        let scope = json!([tool.revision, caller.tenant, user]);
        format!("tool-cache:{}", digest([&scope, &arguments.into()]))
    }

    async fn read_fresh(&self, key: &str) -> Option<Stored> {
        let stored = self.read(key).await?;
        (stored.age.as_secs() < self.policy.ttl_s).then_some(stored)
    }

    async fn read(&self, key: &str) -> Option<Stored> {
        let entry = match self.invocation.shared.state_or_local.entry(key).await {
            Ok(entry) => entry?,
            Err(error) => {
                tracing::debug!(%error, "the result cache cannot be read");
                return None;
            }
        };
        let (data, cut) = serde_json::from_slice(&entry.value).ok()?;
        let age = self.policy.lifetime().saturating_sub(entry.ttl);
        Some(Stored { data, cut, age })
    }

    async fn write(&self, key: &str, outcome: &Outcome) {
        let state = &self.invocation.shared.state_or_local;
        let value = json!([outcome.data, outcome.meta.cut]).to_string();
        if let Err(error) = state
            .set(key, value.as_bytes(), self.policy.lifetime())
            .await
        {
            tracing::debug!(%error, "a result was not cached");
        }
    }
}
