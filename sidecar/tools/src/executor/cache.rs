//! The result cache: fresh hits, one flight for concurrent misses, and stale results while a tool
//! is down.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::{sync::OnceCell, time::timeout_at};

use super::invocation::{Attempted, Invocation};
use crate::{
    CacheUse, Cut, Meta, Outcome, Status, descriptor::policy::CachePolicy, digest::digest,
    failure::Failure,
};

/// The misses in flight on this replica, by cache key.
#[derive(Default)]
pub(super) struct Flights(Arc<Mutex<HashMap<String, Weak<Flight>>>>);

struct Flight {
    result: OnceCell<Attempted>,
    key: String,
    flights: Flights,
}

impl Flights {
    fn join(&self, key: &str) -> Arc<Flight> {
        let mut flights = self.0.lock();
        if let Some(flight) = flights.get(key).and_then(Weak::upgrade) {
            return flight;
        }
        let flight = Arc::new(Flight {
            result: OnceCell::new(),
            key: key.to_owned(),
            flights: Self(self.0.clone()),
        });
        flights.insert(key.to_owned(), Arc::downgrade(&flight));
        flight
    }
}

impl Flight {
    /// Lets later misses start a flight of their own.
    fn close(&self) {
        let mut flights = self.flights.0.lock();
        if flights
            .get(&self.key)
            .is_some_and(|listed| std::ptr::eq(listed.as_ptr(), self))
        {
            flights.remove(&self.key);
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.close();
    }
}

/// A stored result. Its age follows from the lifetime that it has left, so replicas' clocks do not
/// matter.
pub(super) struct Stored {
    pub data: Value,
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

impl CachePolicy {
    fn lifetime(&self) -> Duration {
        Duration::from_secs(self.ttl_s + self.stale_s)
    }
}

impl Invocation<'_> {
    pub(super) fn cache_key(&self, policy: &CachePolicy, arguments: Map<String, Value>) -> String {
        let user = self
            .caller
            .user
            .as_ref()
            .filter(|_| policy.per_user || self.tool.needs_user);
        let scope = json!([self.tool.revision, self.caller.tenant, user]);
        format!("tool-cache:{}", digest([&scope, &arguments.into()]))
    }

    async fn read(&self, policy: &CachePolicy, key: &str) -> Option<Stored> {
        let entry = self.shared.lenient_state.entry(key).await.ok()??;
        let (data, cut) = serde_json::from_slice(&entry.value).ok()?;
        Some(Stored {
            data,
            cut,
            age: policy.lifetime().saturating_sub(entry.ttl),
        })
    }

    pub(super) async fn read_fresh(&self, policy: &CachePolicy, key: &str) -> Option<Stored> {
        self.read(policy, key)
            .await
            .filter(|stored| stored.age.as_secs() < policy.ttl_s)
    }

    pub(super) async fn stale_result(&self) -> Option<Outcome> {
        let policy = self
            .tool
            .spec
            .cache
            .as_ref()
            .filter(|policy| policy.stale_s > 0)?;
        let stored = self
            .read(policy, &self.cache_key(policy, self.arguments.clone()))
            .await?;
        Some(stored.served_as(CacheUse::Stale))
    }

    pub(super) async fn through_cache(&self, policy: &CachePolicy) -> Attempted {
        let key = self.cache_key(policy, self.arguments.clone());
        // Joined before the read, so that a flight which lands in between is not flown again.
        let flight = self.shared.flights.join(&key);
        if let Some(stored) = self.read_fresh(policy, &key).await {
            return Attempted::without_sending(stored.served_as(CacheUse::Hit));
        }
        let leads = AtomicBool::new(false);
        let mut flying = pin!(flight.result.get_or_try_init(|| async {
            leads.store(true, Relaxed);
            let attempted = self.on_miss(policy, &key).await;
            // Running out of one caller's short deadline is no answer for the others: the next of
            // them leads.
            if self.hurried && attempted.outcome.status == Status::Timeout {
                return Err(attempted);
            }
            flight.close();
            Ok(attempted)
        }));
        let landed = match timeout_at(self.deadline, &mut flying).await {
            Ok(landed) => landed,
            // The leader keeps to the same deadline by itself, and has yet to tell the breaker.
            Err(_) if leads.load(Relaxed) => flying.await,
            Err(_) => return Failure::timed_out().into(),
        };
        let mut attempted = landed.map_or_else(|own| own, Attempted::clone);
        if !leads.load(Relaxed) {
            let Outcome { status, meta, .. } = &mut attempted.outcome;
            (meta.cache, meta.cached, meta.retries) =
                (Some(CacheUse::Joined), *status == Status::Ok, 0);
            attempted.sent = false;
        }
        attempted
    }

    async fn on_miss(&self, policy: &CachePolicy, key: &str) -> Attempted {
        let probe = self.semantic_probe(policy).await;
        let similar = match &probe {
            Some(probe) => self.find_similar(policy, probe).await,
            None => None,
        };
        let to_verify = match similar {
            Some(similar) if !similar.is_sampled => {
                return Attempted::without_sending(similar.stored.served_as(CacheUse::Similar));
            }
            sampled => sampled,
        };
        let mut attempted = self.execute().await;
        attempted.outcome.meta.cache = Some(CacheUse::Miss);
        let Outcome {
            status: Status::Ok,
            data,
            meta,
        } = &attempted.outcome
        else {
            return attempted;
        };
        let stored = json!([data, meta.cut]).to_string();
        if let Err(error) = self
            .shared
            .lenient_state
            .set(key, stored.as_bytes(), policy.lifetime())
            .await
        {
            tracing::debug!(%error, "a result was not cached");
        }
        if let Some(similar) = to_verify {
            self.shared.semantic.verify(self.tool, &similar, data);
        }
        if let Some(probe) = probe {
            self.shared.semantic.remember(probe, key);
        }
        attempted
    }
}
