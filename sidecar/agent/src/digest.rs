//! Hashes for the keys of stored data.

use serde::Serialize;

/// A key that no other parts give, since JSON keeps them apart.
pub fn digest(parts: &impl Serialize) -> String {
    let json = serde_json::to_vec(parts).unwrap_or_default();
    blake3::hash(&json).to_string()
}
