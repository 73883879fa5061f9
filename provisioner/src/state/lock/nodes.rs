//! The lock's record of each node.

use joinwright_model::join;
use joinwright_model::names::NodeName;
use joinwright_model::plan::Peer;

use super::locked_settings::START_OVER;
use super::{Lock, Node};
use crate::config::Cluster;

fn identity(peer: &Peer) -> String {
    format!("{} at {}", join(peer.roles.iter(), ","), peer.addresses)
}

impl Lock {
    pub(super) fn knows(&self, peer: &Peer) -> bool {
        self.nodes
            .get(&peer.name)
            .is_some_and(|node| node.identity == identity(peer))
    }

    /// Brings the nodes in line with the cluster file. Keys that vouch for what is no longer true are revoked.
    pub fn follow(&mut self, cluster: &Cluster, notes: &mut Vec<String>) {
        self.follow_members(cluster, notes);
        if let Some(founder) = self
            .founder
            .as_ref()
            .filter(|name| self.nodes.contains_key(name) && cluster.node(name).is_none())
        {
            notes.push(format!(
                "The founder, {founder}, has left, so no bundle runs `kubeadm init`. {START_OVER}"
            ));
        }
        let mut old = std::mem::take(&mut self.nodes);
        for peer in cluster.nodes.iter().map(|node| &node.peer) {
            let mut node = old.remove(&peer.name).unwrap_or_default();
            if node.identity != identity(peer) {
                self.revoked_agent_keys.append(&mut node.agent_keys);
                node.identity = identity(peer);
            }
            self.nodes.insert(peer.name.clone(), node);
        }
        self.revoked_agent_keys
            .extend(old.into_values().flat_map(|node: Node| node.agent_keys));
    }

    /// Records each bundle's digest. Those that changed get the next generation, and are returned.
    pub fn record_bundles(&mut self, digests: impl Iterator<Item = (NodeName, String)>) -> Vec<NodeName> {
        let next = self.generation.saturating_add(1);
        let mut changed = Vec::new();
        for (name, digest) in digests {
            let node = self.nodes.entry(name.clone()).or_default();
            if node.digest != digest {
                (node.digest, node.generation, self.generation) = (digest, next, next);
                changed.push(name);
            }
        }
        changed
    }
}
