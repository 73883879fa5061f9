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

pub use audit::is_valid_timing;
pub use config::{DEFAULT_ELECTION_TIMEOUT_MS, DEFAULT_HEARTBEAT_MS, EtcdConfig};
pub use flags::{known_flags, variable_for_flag};
pub use problem::{ConfigProblem, ProblemTopic};
