//! Tests joinwright on what it did not set up: reading the files and logs of other tools, and adopting a cluster.

mod diagnose;
mod environment_files;
mod etcd_member;
mod helpers;
mod inventories;
#[cfg(feature = "full")]
mod kubeadm_cluster;
