//! One module for each outside system. Nothing here judges.

pub mod accept;
pub mod answers;
pub mod cni;
pub mod cri;
pub mod etcd;
pub mod files;
pub mod grpc;
pub mod https;
pub mod iptables;
pub mod kubeadm;
pub mod kubernetes;
pub mod links;
pub mod mounts;
pub mod netfilter;
pub mod probe;
pub mod program;
pub mod runtime;
pub mod sockets;
pub mod systemd;
pub mod turn;

pub use runtime::block_on;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
