//! Tests the ways in which joinwright reaches a bare host: one with an operating system and nothing of Kubernetes.

/// The Ansible collection, up to the point where a node would join.
mod ansible;
/// The rendered cloud-init files, up to the point where a node would join.
mod cloud_init;
/// Whole clusters, set up with Ansible and with cloud-init.
#[cfg(feature = "full")]
mod clusters;
/// How `bootstrap` installs containerd, Kubernetes and etcd with apt and dnf.
mod packages;
/// A pool of cloned hosts, with DHCP and cloud-init, and a pool under Ansible.
#[cfg(feature = "full")]
mod pools;
/// joinwright's own packages and archives.
mod release;
/// The playbooks that fetch and restore a snapshot.
#[cfg(feature = "full")]
mod restore;
/// The servers that a bare host needs, and the helpers that the tests share.
mod site;
