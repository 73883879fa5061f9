//! Tracks etcd's initial members in the lock file, `cluster.lock`. They are the members in etcd's first
//! `initial-cluster` list. This applies only to etcd under systemd.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::net::EtcdUrl;
use joinwright_model::ports;

use super::file::{InitialMember, LockFile};
use crate::config::{Cluster, Node};

/// Ends each note about a change that is a problem only in a running cluster.
pub(super) const RECREATE_LOCK_ADVICE: &str =
    "If no node has been set up yet, delete the lock file and render again; the secrets are kept.";

impl LockFile {
    /// Whether this member starts the new etcd cluster. Any other member joins the cluster once it is running.
    pub fn is_initial_etcd_member(&self, name: &str, peer_url: &EtcdUrl) -> bool {
        self.etcd
            .initial_members
            .iter()
            .any(|member| !member.left && member.name == name && member.peer_url == *peer_url)
    }

    /// The cluster id that etcd derives from its initial members. `None` unless joinwright starts etcd under systemd.
    ///
    /// etcd hashes each member's peer URL and the token into a member id, and the sorted ids into the cluster id.
    pub fn initial_etcd_cluster_id(&self) -> Option<u64> {
        // The founder runs `kubeadm init`. Without one, the cluster was adopted: it was created without joinwright.
        let is_adopted = self.founder.is_none();
        if is_adopted {
            return None;
        }
        let token = self.etcd.token.as_ref()?;
        let mut member_ids = BTreeSet::new();
        for member in &self.etcd.initial_members {
            member_ids.insert(hash_to_id(format!("{}{token}", member.peer_url).as_bytes()));
        }
        let bytes: Vec<u8> = member_ids.into_iter().flat_map(u64::to_be_bytes).collect();
        Some(hash_to_id(&bytes))
    }

    /// Marks the initial members that are no longer in the cluster file as having left, and adds a note on how to
    /// remove each from etcd.
    pub(super) fn mark_removed_etcd_members(&mut self, cluster: &Cluster, notes: &mut Vec<String>) {
        let current_members = systemd_members(cluster);
        for member in &mut self.etcd.initial_members {
            if member.left || current_members.contains(member) {
                continue;
            }
            member.left = true;
            let InitialMember { name, peer_url, .. } = member;
            notes.push(format!(
                "{name} at {peer_url} is one of etcd's initial members, and the cluster file no longer has it. If etcd \
                 still lists it, run `joinwright-agent etcd remove {name}` on another member. {RECREATE_LOCK_ADVICE}"
            ));
        }
    }

    /// Adds a note for each new member that has to join a running etcd cluster.
    pub(super) fn note_added_etcd_members(&self, cluster: &Cluster, notes: &mut Vec<String>) {
        // The first render of an adopted cluster adds no members, because they are all running already.
        let is_being_adopted = cluster.is_adopted && self.nodes.is_empty();
        if self.etcd.mode != EtcdMode::Systemd || is_being_adopted {
            return;
        }
        for node in cluster.nodes_with_role(Role::Etcd) {
            if !self.has_identical_node(&node.identity)
                && let Some(InitialMember { name, peer_url, .. }) = member_on(node)
                && !self.is_initial_etcd_member(&name, &peer_url)
            {
                notes.push(format!(
                    "{name} joins an existing etcd cluster, so the initial members must be running first. \
                     {RECREATE_LOCK_ADVICE}"
                ));
            }
        }
    }
}

/// The members that the cluster file runs under systemd.
pub(super) fn systemd_members(cluster: &Cluster) -> Vec<InitialMember> {
    cluster.nodes_with_role(Role::Etcd).filter_map(member_on).collect()
}

fn member_on(node: &Node) -> Option<InitialMember> {
    Some(InitialMember {
        name: node.etcd_member.as_ref()?.name.clone(),
        peer_url: EtcdUrl::https(node.identity.addresses.primary(), ports::ETCD_PEER),
        left: false,
    })
}

/// The first eight bytes of the SHA-1 of `bytes`, as a big-endian number.
fn hash_to_id(bytes: &[u8]) -> u64 {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
    hash.as_ref()[..8].iter().fold(0, |id, byte| id << 8 | u64::from(*byte))
}
