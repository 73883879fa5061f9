//! The rules that a parsed cluster file must follow.

pub mod agent;
pub mod agent_source;
pub mod cloud_init;
pub mod endpoint;
pub mod etcd;
pub mod firewall;
pub mod kubeadm;
pub mod network;
pub mod nodes;
pub mod packages;
pub mod proxy;
pub mod registries;
pub mod ssh;
