//! The content hash from which ids and stored keys derive.

use serde::Serialize;

/// The first 128 bits of a BLAKE3 hash.
pub type Digest = [u8; 16];

/// Hashes a value's postcard encoding.
pub fn digest(value: &impl Serialize) -> Digest {
    let bytes = postcard::to_stdvec(value).expect("postcard encodes every type that is hashed");
    let mut digest = Digest::default();
    blake3::Hasher::new()
        .update(&bytes)
        .finalize_xof()
        .fill(&mut digest);
    digest
}

/// Writes a digest as 32 hex digits.
pub fn hex(digest: &Digest) -> String {
    format!("{:032x}", u128::from_be_bytes(*digest))
}
