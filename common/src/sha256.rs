//! SHA-256 digests.

use aws_lc_rs::digest::{SHA256, digest};

/// Returns the SHA-256 digest of `bytes` in lower-case hex.
pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
