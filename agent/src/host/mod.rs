//! One module for each outside system. Nothing here judges.

pub mod answers;
pub mod containerd;
pub mod cri;
pub mod entry;
pub mod files;
pub mod modules;
pub mod mounts;
pub mod network;
pub mod pattern;
pub mod program;
pub mod progress;
pub mod runtime;
pub mod stored;
pub mod sysctl;
pub mod systemd;
pub mod turn;

pub use runtime::block_on;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
