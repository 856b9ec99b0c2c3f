//! Exempts the tool loop's own model calls from a filter that stands between the sidecar and the
//! model.
//!
//! A pass is an expiry time and a keyed hash under the filter's token, which no client has. It
//! holds for one URL, and briefly.

use signalbox_protocol::headers;

use crate::head::Head;

/// Allows for clocks that differ between machines.
const LIFETIME_SECONDS: u64 = 30;

/// A pass for a request to `authority` with the path and query `target`. `now` is in seconds since
/// 1970.
pub fn issue(token: &str, authority: &str, target: &str, now: u64) -> String {
    let expires = now.saturating_add(LIFETIME_SECONDS);
    format!("{expires}.{}", sign(token, authority, target, expires))
}

/// Whether the request carries a pass that was issued for it. Few do, so the clock is read lazily.
pub(crate) fn verify(head: &Head, token: &str, now: impl FnOnce() -> u64) -> bool {
    let Some(pass) = head.text(headers::PASS) else {
        return false;
    };
    let Some((expires, signature)) = pass.split_once('.') else {
        return false;
    };
    let Ok(expires) = expires.parse() else {
        return false;
    };
    if now() > expires || token.is_empty() {
        return false;
    }
    let Some(authority) = head.text(":authority") else {
        return false;
    };
    let Some(target) = head.text(":path") else {
        return false;
    };
    // Values of `blake3::Hash` are compared in constant time.
    signature
        .parse::<blake3::Hash>()
        .is_ok_and(|signature| signature == sign(token, &authority, &target, expires))
}

fn sign(token: &str, authority: &str, target: &str, expires: u64) -> blake3::Hash {
    let key = blake3::derive_key("signalbox passes", token.as_bytes());
    blake3::keyed_hash(&key, format!("{expires}\n{authority}\n{target}").as_bytes())
}
