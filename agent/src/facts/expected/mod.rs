//! What this host should be: its name, roles, addresses and cluster. That comes from its bundle. Without a bundle, the
//! host's own files give part of it.

/// The type `Expected`, and what can be derived from it.
mod description;
/// Makes an `Expected` from the host's own files.
mod discover;
/// Finds etcd's endpoints and client certificate in the host's own files.
mod discover_etcd;
/// Makes an `Expected` for the `etcd` commands, whose flags can override how etcd is reached.
mod etcd_args;
/// Makes an `Expected` from a bundle.
mod from_bundle;

pub use description::Expected;
#[cfg(test)]
pub use description::ExpectedOrigin;
pub use discover::DiscoveryHints;
pub use etcd_args::EtcdConnectionArgs;
