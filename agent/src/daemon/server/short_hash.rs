//! A hash that is kept in place of a value which is only ever compared.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// It takes 8 bytes, and a string about ten times that. A control plane keeps several for each of thousands of hosts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShortHash(u64);

impl ShortHash {
    pub fn of(value: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
    }

    pub fn ignoring_case(text: &str) -> Self {
        Self::of(text.to_ascii_lowercase())
    }
}
