//! Updates each node's record in `cluster.lock`, the lock file, which keeps state from one render to the next.

use ipnet::IpNet;
use joinwright_model::names::NodeName;

use super::etcd_members::RECREATE_LOCK_ADVICE;
use super::file::{LockFile, NodeRecord};
use crate::config::Cluster;

impl LockFile {
    /// Adds and removes node records to match the cluster file, and adds notes on any steps that the user must take.
    ///
    /// The keys of a node's agent are revoked when the node is removed. They are also revoked when the node's roles or
    /// addresses change, because the agent's certificate states those. A pool has a record too, under the name of its
    /// bundle, and its credential is revoked in the same way.
    pub fn update_nodes(&mut self, cluster: &Cluster, notes: &mut Vec<String>) {
        self.mark_removed_etcd_members(cluster, notes);
        self.note_added_etcd_members(cluster, notes);
        // The founder is the control plane that runs `kubeadm init`.
        if let Some(founder) = &self.founder
            && self.nodes.contains_key(founder)
            && cluster.node(founder).is_none()
        {
            notes.push(format!(
                "{founder} was the founder, and the cluster file no longer has it, so no bundle runs `kubeadm init`. \
                 {RECREATE_LOCK_ADVICE}"
            ));
        }

        let node_subnets = IpNet::aggregate(&cluster.network.node_subnets);
        let is_open = |subnet: &IpNet| node_subnets.iter().any(|outer| outer.contains(subnet));
        self.note_dropped_pool_subnets(cluster, is_open, notes);

        let mut old_records = std::mem::take(&mut self.nodes);
        for node in cluster.nodes_and_pool_templates() {
            let mut record = old_records.remove(&node.identity.name).unwrap_or_default();
            let identity = match cluster.pool_with_bundle(&node.identity.name) {
                Some(pool) if pool.is_closed => "closed pool".to_owned(),
                Some(pool) => format!("pool with credential {}", pool.credential_version),
                None => NodeRecord::identity_of(&node.identity),
            };
            if record.identity != identity {
                self.revoked_agent_keys.append(&mut record.agent_keys);
                record.identity = identity;
            }
            let pool = cluster.pool_with_bundle(&node.identity.name);
            // A pool's earlier subnet may still have nodes, for as long as the firewalls let them in.
            record.subnets.retain(|subnet| pool.is_some() && is_open(subnet));
            record
                .subnets
                .extend(pool.iter().flat_map(|pool| pool.identity.subnets.iter()));
            record.subnets.sort();
            record.subnets.dedup();
            self.nodes.insert(node.identity.name.clone(), record);
        }
        for removed in old_records.into_values() {
            self.revoked_agent_keys.extend(removed.agent_keys);
        }
    }

    /// Adds a note for each pool that is removed, or whose hosts the firewalls would no longer let in.
    fn note_dropped_pool_subnets(&self, cluster: &Cluster, is_open: impl Fn(&IpNet) -> bool, notes: &mut Vec<String>) {
        for (name, record) in self.nodes.iter().filter(|(_, record)| !record.subnets.is_empty()) {
            let problem = match record.subnets.iter().find(|subnet| !is_open(subnet)) {
                _ if cluster.pool_with_bundle(name).is_none() => format!("{name} is no longer in the cluster file"),
                Some(subnet) => format!("The old subnet of {name}, {subnet}, is no longer in network.nodeSubnets"),
                None => continue,
            };
            notes.push(format!(
                "{problem}. Before you deliver any bundle, run `joinwright-agent node remove` for each node that this \
                 leaves out. Until then, the control planes refuse their new bundles."
            ));
        }
    }

    /// Records the digest of each node's bundle of rendered files, and returns the nodes whose bundles changed. Those
    /// bundles get the next generation, which is their version number.
    pub fn record_bundle_digests(&mut self, digests: Vec<(NodeName, String)>) -> Vec<NodeName> {
        let next_generation = self.generation.saturating_add(1);
        let mut changed = Vec::new();
        for (name, digest) in digests {
            let record = self.nodes.entry(name.clone()).or_default();
            if record.digest != digest {
                record.digest = digest;
                record.generation = next_generation;
                self.generation = next_generation;
                changed.push(name);
            }
        }
        changed
    }
}
