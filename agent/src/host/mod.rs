//! Access to the host: its files, programs, systemd, mounts, network and container runtime.
//!
//! These modules read and act. Deciding whether something is a problem is left to their callers.

/// Caches the output of slow programs until their files change.
//@rename exec_cache
pub mod answers;
/// Parses and edits containerd's config.toml.
pub mod containerd;
/// Queries the container runtime over CRI.
pub mod cri;
/// The state of one path (absent, symlink or file), which can be read, stored and written back.
//@rename file_state
pub mod entry;
/// Reads configuration files and their drop-ins.
pub mod files;
/// Finds the settings that load or block a kernel module.
//@rename kernel_modules
pub mod modules;
/// Finds the file system of a path, and disks that are not mounted.
pub mod mounts;
/// Interfaces, routes and sockets, and the agent's HTTP, gRPC and TCP connections.
pub mod network;
/// Matches shell patterns.
pub mod pattern;
/// Runs other programs, with a timeout.
//@rename exec
pub mod program;
/// Reports the steps of a long command.
pub mod progress;
/// The process's one tokio runtime.
//@rename async_runtime
pub mod runtime;
/// Reads the agent's versioned JSON files.
//@rename versioned_json
pub mod stored;
/// Predicts the values that sysctls have after a boot or a reload.
pub mod sysctl;
/// Queries systemd's units.
pub mod systemd;
/// The file locks that let only one command change the host at a time.
//@rename locks
pub mod turn;
/// The user that the agent runs as.
mod user;

pub use runtime::block_on;
pub use user::is_root;
