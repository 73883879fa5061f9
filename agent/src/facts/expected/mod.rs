//! What this host should be: its name, roles, addresses and cluster. That comes from its bundle. Without a bundle, the
//! host's own files give part of it.

/// The type `ExpectedState`, and what can be derived from it.
mod description;
/// Makes an `ExpectedState` from the host's own files.
mod discover;
/// Finds etcd's endpoints and client certificate in the host's own files.
mod discover_etcd;
/// Makes an `ExpectedState` for the `etcd` commands, whose flags can override how etcd is reached.
mod etcd_args;
/// Makes an `ExpectedState` from a bundle.
mod from_bundle;

#[cfg(test)]
pub use description::ExpectedOrigin;
pub use description::ExpectedState;
pub use discover::DiscoveryHints;
pub use etcd_args::EtcdConnectionArgs;
