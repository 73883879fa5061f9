//! The lock file, `cluster.lock`. Like `Cargo.lock`, it stores earlier decisions: the settings that the first render
//! fixed permanently, and what was last rendered for each node.

/// The members with which etcd was initialised.
mod etcd_members;
/// The file's contents, and how to read and write it.
mod file;
/// Warns of changes to the settings that a node cannot change once it has joined.
mod immutable_settings;
/// Refuses changes to the settings that the first render decided.
mod locked_settings;
/// Keeps each node's record up to date.
mod nodes;

pub use file::LockFile;
pub use immutable_settings::RefusedChange;
pub use locked_settings::start_over_advice;
