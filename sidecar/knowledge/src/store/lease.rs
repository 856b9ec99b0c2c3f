//! Keeps replicas from embedding the same chunks at once. Safety does not rest on it, but on
//! swapping the head.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Store, decode, encode};
use crate::{Error, Result};

const KEY: &str = "lease.json";
const TERM: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Claim {
    holder: u64,
    until: Timestamp,
}

/// The right to build, renewed until it is dropped. A builder that dies loses it within its term.
pub struct Lease {
    stop: mpsc::Sender<()>,
    renewer: Option<JoinHandle<()>>,
}

impl Lease {
    pub fn take(store: Arc<dyn Store>, patience: Duration) -> Result<Self> {
        let (holder, start) = (fastrand::u64(..), Instant::now());
        while !claim(&*store, holder, TERM)? {
            if start.elapsed() >= patience {
                return Err(Error::Unavailable("another replica is building".to_owned()));
            }
            std::thread::sleep(RETRY + (start.elapsed() / 10).min(RENEWAL));
        }
        let (stop, stopped) = mpsc::channel();
        let renewer = std::thread::spawn(move || {
            let renew = |term| {
                claim(&*store, holder, term)
                    .inspect_err(|error| tracing::warn!("build lease: {error}"))
            };
            while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                let _ = renew(TERM);
            }
            let _ = renew(Duration::ZERO);
        });
        Ok(Self {
            stop,
            renewer: Some(renewer),
        })
    }
}

fn claim(store: &dyn Store, holder: u64, term: Duration) -> Result<bool> {
    let (bytes, tag) = store.get(KEY)?.unzip();
    let standing = bytes.and_then(|bytes| decode::<Claim>(KEY, &bytes).ok());
    if standing.is_some_and(|claim| claim.holder != holder && claim.until > Timestamp::now()) {
        return Ok(false);
    }
    let until = if term.is_zero() {
        Timestamp::UNIX_EPOCH
    } else {
        Timestamp::now() + term
    };
    store.swap(KEY, encode(&Claim { holder, until }), tag.as_ref())
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.renewer.take().map(JoinHandle::join);
    }
}
