//! Works out the settings that etcd runs with, and finds mistakes in them.

/// Finds values that etcd refuses, or that put its data at risk.
mod audit;
/// Extracts etcd's arguments from a service's or a container's command line.
mod command_line;
/// etcd's effective settings, and their accessors.
mod config;
/// Parses etcd's YAML config file.
mod file;
/// The flags that each version of etcd has.
mod flags;
/// Builds the effective settings by etcd's own rules of precedence.
mod load;
/// A mistake in etcd's settings.
mod problem;
/// Helpers for the unit tests.
#[cfg(test)]
mod testing;

pub use audit::timing_is_allowed;
pub use config::{Config, ELECTION_TIMEOUT_MS, HEARTBEAT_MS};
pub use flags::{known_flags, variable_of};
pub use problem::{Remark, Topic};
