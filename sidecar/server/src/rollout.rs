//! Which bundle this replica offers to proxies.
//!
//! A callout can be answered only by a replica that holds its bundle. So replicas that share state
//! offer the newest bundle that most of them hold, unless an administrator has pinned another.
//! Proxies take the latest offer that they see.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use signalbox_state::{Error, MAX_FIELDS};

use crate::generation::Generation;
use crate::metrics::BUNDLE_PIN;
use crate::sidecar::Sidecar;

const PIN_KEY: &str = "bundles:pin";
/// Shared state always expires.
const PIN_TTL: Duration = Duration::from_secs(365 * 24 * 3600);
const REPLICAS_KEY: &str = "bundles:replicas";
const REPLICA_TTL: Duration = Duration::from_secs(3);
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// This replica's part in agreeing on a bundle.
pub struct Rollout {
    replica_id: String,
    view: Mutex<View>,
}

/// The generation that proxies are asked to run.
pub struct Offered {
    pub generation: Arc<Generation>,
    /// Since when, in milliseconds from 1970. It is 0 if the other replicas have a better bundle,
    /// which this one lacks, so that only a proxy with no bundle takes the offer.
    pub since: u64,
}

/// What this replica knows of the others, and what it last offered.
#[derive(Default)]
struct View {
    /// As last read, so that it holds while Redis is down.
    pin: Option<String>,
    /// How many other replicas hold each bundle.
    other_holders: BTreeMap<String, usize>,
    /// The bundle that proxies are asked to move to.
    offered: Option<String>,
    offered_since: u64,
}

/// How good a bundle is to offer. Fields compare in order, so a pin outweighs any majority.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_pinned: bool,
    holders: usize,
}

impl View {
    /// The rank of a bundle, counting only the other replicas.
    fn rank_elsewhere(&self, id: &str) -> Rank {
        Rank {
            is_pinned: self.pin.as_deref() == Some(id),
            holders: self.other_holders.get(id).copied().unwrap_or(0),
        }
    }

    /// The rank of a bundle that this replica holds too.
    fn rank_held(&self, id: &str) -> Rank {
        let mut rank = self.rank_elsewhere(id);
        rank.holders += 1;
        rank
    }

    fn set_offered(&mut self, id: Option<String>) {
        if self.offered != id {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.offered = id;
            // Each offer must be later than the one before, even if the clock steps back.
            self.offered_since = (now.as_millis() as u64).max(self.offered_since + 1);
        }
    }
}

impl Rollout {
    /// Announces this replica to the others, and learns what they hold.
    pub async fn join(sidecar: &Sidecar) -> Self {
        let rollout = Self {
            replica_id: format!("{:x}", RandomState::new().hash_one(0)),
            view: Mutex::default(),
        };
        rollout.refresh(sidecar).await;
        rollout
    }

    pub fn pinned(&self) -> Option<String> {
        self.view.lock().pin.clone()
    }

    pub fn offer(&self, sidecar: &Sidecar) -> Offered {
        let mut view = self.view.lock();
        let held = sidecar.held_generations();
        // Of equals, `max_by_key` yields the last, which is the newest.
        let best = held
            .iter()
            .rev()
            .max_by_key(|generation| view.rank_held(&generation.bundle.id))
            .unwrap_or(&held[0]);
        let best_rank = view.rank_held(&best.bundle.id);
        let is_outranked = view
            .other_holders
            .keys()
            .any(|id| view.rank_elsewhere(id) > best_rank);
        let since = if is_outranked {
            view.set_offered(None);
            0
        } else {
            view.set_offered(Some(best.bundle.id.clone()));
            view.offered_since
        };
        Offered {
            generation: Arc::clone(best),
            since,
        }
    }

    /// Pins the bundle `id` on every replica that shares the state, or lifts the pin.
    pub async fn pin(&self, sidecar: &Sidecar, id: Option<String>) -> Result<(), Error> {
        match &id {
            Some(id) => sidecar.state.set(PIN_KEY, id.as_bytes(), PIN_TTL).await?,
            None => sidecar.state.delete(PIN_KEY).await?,
        }
        self.view.lock().pin = id;
        Ok(())
    }

    /// Keeps in step with the other replicas.
    pub async fn follow(&self, sidecar: &Sidecar) -> ! {
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            self.refresh(sidecar).await;
        }
    }

    async fn refresh(&self, sidecar: &Sidecar) {
        if let Ok(pin) = sidecar.state.get(PIN_KEY).await {
            self.view.lock().pin = pin.map(|id| String::from_utf8_lossy(&id).into_owned());
        }
        // While Redis is down each replica goes by its own config, so that an edit still takes
        // effect.
        let other_holders = self.exchange_bundle_ids(sidecar).await.unwrap_or_default();
        self.view.lock().other_holders = other_holders;

        let pin = self.pinned();
        let offered = self.offer(sidecar).generation;
        let is_held = pin.as_ref() == Some(&offered.bundle.id);
        let is_unmet = pin.is_some() && !is_held;
        BUNDLE_PIN.with_label_values(&["held"]).set(is_held.into());
        BUNDLE_PIN
            .with_label_values(&["unmet"])
            .set(is_unmet.into());
    }

    /// Publishes which bundles this replica holds, and counts the other holders of each bundle.
    async fn exchange_bundle_ids(
        &self,
        sidecar: &Sidecar,
    ) -> Result<BTreeMap<String, usize>, Error> {
        let state = &sidecar.state;
        let own_ids = sidecar.held_bundle_ids().join(",");
        state
            .set_field(
                REPLICAS_KEY,
                &self.replica_id,
                own_ids.as_bytes(),
                REPLICA_TTL,
                MAX_FIELDS,
            )
            .await?;
        let mut holders = BTreeMap::new();
        for (replica_id, ids) in state.fields(REPLICAS_KEY).await? {
            if replica_id == self.replica_id {
                continue;
            }
            for id in String::from_utf8_lossy(&ids).split(',') {
                *holders.entry(id.to_owned()).or_default() += 1;
            }
        }
        Ok(holders)
    }
}
