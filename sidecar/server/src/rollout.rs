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

use crate::metrics::BUNDLE_PIN;
use crate::sidecar::{Generation, Sidecar};

const PIN_KEY: &str = "bundles:pin";
/// Shared state always expires.
const PIN_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);
const REPLICAS_KEY: &str = "bundles:replicas";
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const REPLICA_LIFE: Duration = Duration::from_secs(3);

pub struct Rollout {
    replica: String,
    view: Mutex<View>,
}

#[derive(Default)]
struct View {
    /// As last read, so that it holds while Redis is down.
    pin: Option<String>,
    /// How many other replicas hold each bundle.
    holders: BTreeMap<String, usize>,
    /// The bundle that proxies are asked to move to, and since when.
    offered: Option<String>,
    since: u64,
}

impl Rollout {
    pub async fn join(sidecar: &Sidecar) -> Self {
        let rollout = Self {
            replica: format!("{:x}", RandomState::new().hash_one(0)),
            view: Mutex::default(),
        };
        rollout.refresh(sidecar).await;
        rollout
    }

    pub fn pinned(&self) -> Option<String> {
        self.view.lock().pin.clone()
    }

    /// The generation to offer, and since when, in milliseconds from 1970. That is 0 if the other
    /// replicas have a better bundle, which this one lacks, so that only a proxy with no bundle
    /// takes the offer.
    pub fn offer(&self, sidecar: &Sidecar) -> (Arc<Generation>, u64) {
        let (mut view, kept) = (self.view.lock(), sidecar.kept());
        let standing = |id: &String, own: usize| {
            let holders = view.holders.get(id).copied().unwrap_or(0) + own;
            (view.pin.as_ref() == Some(id), holders)
        };
        // Of equals, this yields the last, which is the newest.
        let best = Arc::clone(
            kept.iter()
                .rev()
                .max_by_key(|it| standing(&it.bundle.id, 1))
                .unwrap_or(&kept[0]),
        );
        let id = &best.bundle.id;
        let is_outdone = view
            .holders
            .keys()
            .any(|other| standing(other, 0) > standing(id, 1));
        let offered = (!is_outdone).then(|| id.clone());
        if view.offered != offered {
            let now = SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_millis() as u64;
            (view.offered, view.since) = (offered, now.max(view.since + 1));
        }
        (best, if is_outdone { 0 } else { view.since })
    }

    /// Pins the bundle `id` on every replica that shares the state, or lifts the pin.
    pub async fn pin(&self, sidecar: &Sidecar, id: Option<String>) -> Result<(), Error> {
        match &id {
            Some(id) => sidecar.state.set(PIN_KEY, id.as_bytes(), PIN_LIFE).await?,
            None => sidecar.state.delete(PIN_KEY).await?,
        }
        self.view.lock().pin = id;
        Ok(())
    }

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
        let holders = self.exchange_holdings(sidecar).await.unwrap_or_default();
        self.view.lock().holders = holders;
        let (pin, (offered, _)) = (self.pinned(), self.offer(sidecar));
        BUNDLE_PIN
            .with_label_values(&["held"])
            .set((pin.as_ref() == Some(&offered.bundle.id)).into());
        BUNDLE_PIN
            .with_label_values(&["unmet"])
            .set(pin.is_some_and(|pin| pin != offered.bundle.id).into());
    }

    async fn exchange_holdings(&self, sidecar: &Sidecar) -> Result<BTreeMap<String, usize>, Error> {
        let own = sidecar.held().join(",");
        sidecar
            .state
            .set_field(
                REPLICAS_KEY,
                &self.replica,
                own.as_bytes(),
                REPLICA_LIFE,
                MAX_FIELDS,
            )
            .await?;
        let mut holders = BTreeMap::new();
        for (_, ids) in sidecar
            .state
            .fields(REPLICAS_KEY)
            .await?
            .iter()
            .filter(|(name, _)| *name != self.replica)
        {
            String::from_utf8_lossy(ids)
                .split(',')
                .for_each(|id| *holders.entry(id.to_owned()).or_default() += 1);
        }
        Ok(holders)
    }
}
