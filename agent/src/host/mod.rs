//! Access to the host: its files, programs, systemd, mounts, network and container runtime.
//!
//! These modules read and act. Deciding whether something is a problem is left to their callers.

/// The process's one tokio runtime.
pub mod async_runtime;
/// Parses and edits containerd's config.toml.
pub mod containerd;
/// Queries the container runtime over CRI.
pub mod cri;
/// Runs other programs, with a timeout.
pub mod exec;
/// Caches the output of slow programs until their files change.
pub mod exec_cache;
/// The state of one path (absent, symlink or file), which can be read, stored and written back.
pub mod file_state;
/// Reads configuration files and their drop-ins.
pub mod files;
/// Finds the settings that load or block a kernel module.
pub mod kernel_modules;
/// The file locks that let only one command change the host at a time.
pub mod locks;
/// Finds the file system of a path, and disks that are not mounted.
pub mod mounts;
/// Interfaces, routes and sockets, and the agent's HTTP, gRPC and TCP connections.
pub mod network;
/// Matches shell patterns.
pub mod pattern;
/// Reports the steps of a long command.
pub mod progress;
/// Helps the tests that read the samples of stored formats.
#[cfg(test)]
pub mod stored_samples;
/// Predicts the values that sysctls have after a boot or a reload.
pub mod sysctl;
/// Queries systemd's units.
pub mod systemd;
/// A time limit that is extended on a slow host.
pub mod time_limit;
/// The user that the agent runs as.
mod user;
/// Reads the agent's versioned JSON files.
pub mod versioned_json;

pub use async_runtime::block_on;
pub use user::is_root;
