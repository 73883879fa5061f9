//! The cluster file as written. Each value is valid by itself, but values may still contradict each other.
//!
//! `file` has the top-level keys, and most other modules each have the keys of one section. The doc comment of a key is
//! its description in `joinwright schema`.

/// The `agent` section.
mod agent;
/// The `cloudInit` section.
mod cloud_init;
/// The `converge` section.
mod converge;
/// The `etcd` section, at the top level and in a node.
mod etcd;
/// The top level of the cluster file.
mod file;
/// An item of `files`, and the path or URL of a manifest.
mod files;
/// The `firewall` section.
mod firewall;
/// A program's flags, as in `extraArgs` and `kubeletExtraArgs`.
mod flags;
/// The `kubernetes` and `kubeadm` sections.
mod kubernetes;
/// The `network` section.
mod network;
/// An item of `nodes`.
mod node;
/// The `packages` section.
mod packages;
/// The `pki` section.
mod pki;
/// An item of `pools`.
mod pool;
/// The `proxy` section.
mod proxy;
/// The `ssh` section, at the top level and in a node.
mod ssh;
/// Scalar types that several sections use.
mod values;

pub use agent::{Agent, AgentSource};
pub use cloud_init::CloudInit;
pub use etcd::{Etcd, Snapshots, check_environment_value};
pub use file::{ClusterFile, parse, schema};
pub use files::{File, ManifestSource};
pub use firewall::{ExtraPort, Firewall};
pub use flags::Flags;
pub use kubernetes::{Kubeadm, Kubernetes, VirtualIp};
pub use network::{Cni, Network};
pub use node::{Node, NodeLabelValue, Taint};
pub use packages::{Packages, Repository, UpstreamRepository};
pub use pool::Pool;
pub use proxy::{Proxy, ProxyUrl};
pub use ssh::Ssh;
