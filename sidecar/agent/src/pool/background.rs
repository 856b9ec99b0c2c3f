//! A pool's background tasks. None keeps the pool alive while it sleeps, so each ends with it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Fleet;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// How often a queue looks for leases that ended unannounced: on another replica, or by expiry.
const RETRY_INTERVAL: Duration = Duration::from_millis(25);

pub fn spawn(pool: &Arc<Fleet>, consul_client: reqwest::Client) {
    tokio::spawn(dispatch(Arc::downgrade(pool), Arc::clone(&pool.changed)));
    tokio::spawn(refresh(Arc::downgrade(pool)));
    tokio::spawn(poll_consul(Arc::downgrade(pool), consul_client));
}

/// Serves the requests that wait.
async fn dispatch(pool: Weak<Fleet>, changed: Arc<Notify>) {
    while let Some(pool) = pool.upgrade() {
        pool.serve_waiters().await;
        let interval = if pool.waiters.is_empty() {
            REFRESH_INTERVAL
        } else {
            RETRY_INTERVAL
        };
        drop(pool);
        let _ = timeout(interval, changed.notified()).await;
    }
}

/// Renews this process's leases, and reads which agents have registered.
async fn refresh(pool: Weak<Fleet>) {
    while let Some(pool) = pool.upgrade() {
        pool.leases.renew_held().await;
        pool.discovery.read_registrations().await;
        drop(pool);
        sleep(REFRESH_INTERVAL).await;
    }
}

async fn poll_consul(pool: Weak<Fleet>, client: reqwest::Client) {
    while let Some(pool) = pool.upgrade() {
        pool.discovery.read_consul(&client).await;
        drop(pool);
        sleep(REFRESH_INTERVAL).await;
    }
}
