//! Keeps replicas from embedding the same chunks at once. Safety does not rest on it, but on
//! swapping the head.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Store, decode, encode};
use crate::error::{Error, Result};

const KEY: &str = "lease.json";
const TERM: Duration = Duration::from_secs(15);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(4);
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Each retry waits longer by the time spent waiting, divided by this.
const BACKOFF_DIVISOR: u32 = 10;

/// The right to build, renewed until it is dropped. A builder that dies loses it within its term.
pub struct Lease {
    stop: Sender<()>,
    renewer: Option<JoinHandle<()>>,
}

impl Lease {
    pub fn acquire(store: Arc<dyn Store>, timeout: Duration) -> Result<Self> {
        let holder = Holder {
            store,
            id: fastrand::u64(..),
        };
        let start = Instant::now();
        while !holder.claim(Expiry::AfterTerm)? {
            if start.elapsed() >= timeout {
                return Err(Error::Unavailable("another replica is building".to_owned()));
            }
            let backoff = (start.elapsed() / BACKOFF_DIVISOR).min(RENEWAL_INTERVAL);
            thread::sleep(MIN_RETRY_INTERVAL + backoff);
        }
        let (stop, stopped) = mpsc::channel();
        let renewer = thread::spawn(move || holder.renew_until(&stopped));
        Ok(Self {
            stop,
            renewer: Some(renewer),
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Both fail only if the renewer panicked, and the lease then expires by itself.
        let _ = self.stop.send(());
        if let Some(renewer) = self.renewer.take() {
            let _ = renewer.join();
        }
    }
}

/// The stored lease.
#[derive(Serialize, Deserialize)]
struct Claim {
    holder: u64,
    until: Timestamp,
}

enum Expiry {
    AfterTerm,
    /// Releases the lease, whatever the other replicas' clocks say.
    Expired,
}

struct Holder {
    store: Arc<dyn Store>,
    id: u64,
}

impl Holder {
    /// Writes a claim unless another holder's is in force, and says whether it did.
    fn claim(&self, expiry: Expiry) -> Result<bool> {
        let stored = self.store.get(KEY)?;
        if let Some(object) = &stored
            && let Ok(claim) = decode::<Claim>(KEY, &object.bytes)
            && claim.holder != self.id
            && claim.until > Timestamp::now()
        {
            return Ok(false);
        }
        let claim = Claim {
            holder: self.id,
            until: match expiry {
                Expiry::AfterTerm => Timestamp::now() + TERM,
                Expiry::Expired => Timestamp::UNIX_EPOCH,
            },
        };
        let tag = stored.map(|object| object.tag);
        self.store
            .compare_and_swap(KEY, encode(&claim), tag.as_ref())
    }

    fn renew_until(&self, stopped: &Receiver<()>) {
        while stopped.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            self.claim_or_warn(Expiry::AfterTerm);
        }
        self.claim_or_warn(Expiry::Expired);
    }

    fn claim_or_warn(&self, expiry: Expiry) {
        if let Err(error) = self.claim(expiry) {
            tracing::warn!("build lease: {error}");
        }
    }
}
