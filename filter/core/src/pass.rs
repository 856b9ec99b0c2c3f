//! Exempts the tool loop's own model calls from a filter that stands between the sidecar and the
//! model.
//!
//! A pass is a keyed hash under the filter's token, which no client has. It holds for one URL, and
//! briefly.

use signalbox_protocol::headers;

use crate::head::Head;

/// Allows for clocks that differ between machines.
const LIFETIME_SECONDS: u64 = 30;

fn seal(token: &str, authority: &str, target: &str, expires: u64) -> blake3::Hash {
    let key = blake3::derive_key("signalbox passes", token.as_bytes());
    blake3::keyed_hash(&key, format!("{expires}\n{authority}\n{target}").as_bytes())
}

/// A pass for a request to `authority` with the path and query `target`. `now` is in seconds since
/// 1970.
pub fn issue(token: &str, authority: &str, target: &str, now: u64) -> String {
    let expires = now.saturating_add(LIFETIME_SECONDS);
    format!("{expires}.{}", seal(token, authority, target, expires))
}

/// Whether the request carries a pass that was issued for it.
pub fn is_shown(head: &Head, token: &str, now: impl FnOnce() -> u64) -> bool {
    let verify = || {
        let pass = head.text(headers::PASS)?;
        let (expires, shown) = pass.split_once('.')?;
        let expires = expires
            .parse()
            .ok()
            .filter(|expires| now() <= *expires && !token.is_empty())?;
        // Hashes are compared in constant time.
        Some(
            seal(
                token,
                &head.text(":authority")?,
                &head.text(":path")?,
                expires,
            ) == shown.parse::<blake3::Hash>().ok()?,
        )
    };
    verify().unwrap_or(false)
}
