//! Stores reports of an existing cluster on disk. Each is a veto: it forbids this host to initialise a new cluster.
//!
//! They are stored because the node that made a report may be switched off when it is next asked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use joinwright_model::plan::Plan;
use serde::{Deserialize, Serialize};

use super::init_decision::{InitTarget, MembershipReply, find_veto, is_veto_by_pool_node};
use super::protocol::MembershipState;
use crate::host::versioned_json;

/// The file in which the vetoes are stored.
pub const VETOES_FILE: &str = "/var/lib/joinwright/vetoes.json";
const FORMAT_VERSION: u32 = 1;
/// The veto of a pool's node is stored under this name, whichever control plane has reported it.
pub const POOLS_SOURCE: &str = "the pools";

/// The reports of an existing cluster that this host has received.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredVetoes {
    format: u32,
    /// The hash of the cluster's CA, which identifies the cluster that the reports are about.
    ca_hash: String,
    /// The answers that contained a veto, by the name of the node that gave each.
    reports: BTreeMap<String, MembershipState>,
    /// The workers that showed signs of belonging to a cluster, such as a running kubelet, while their agents gave no
    /// answer.
    must_answer: BTreeSet<String>,
}

impl StoredVetoes {
    /// Reads the stored vetoes. They are ignored if they are for another CA than that in `plan`, the bundle's settings.
    pub fn read(plan: &Plan) -> Result<Self> {
        let ca_hash = &plan.kubernetes.ca_hash;
        match versioned_json::read::<Self>(VETOES_FILE, FORMAT_VERSION)? {
            Some(vetoes) if vetoes.ca_hash == *ca_hash => Ok(vetoes),
            _ => Ok(Self {
                format: FORMAT_VERSION,
                ca_hash: ca_hash.clone(),
                ..Self::default()
            }),
        }
    }

    /// Adds the vetoes in `replies`, and saves the file if anything has changed.
    ///
    /// Earlier reports are dropped only if `all_answered`, which means that every listed node has answered.
    pub fn update(&mut self, plan: &Plan, replies: &[MembershipReply], all_answered: bool) -> Result<()> {
        let old_json = serde_json::to_vec_pretty(self)?;
        if all_answered {
            self.reports.retain(|source, _| source == POOLS_SOURCE);
            self.must_answer.clear();
        }
        for reply in replies {
            self.add_reply(plan, reply);
        }

        let new_json = serde_json::to_vec_pretty(self)?;
        if new_json == old_json {
            return Ok(());
        }
        let owner = None;
        durable::write(Path::new(VETOES_FILE), &new_json, FileMode::PUBLIC, owner)
    }

    fn add_reply(&mut self, plan: &Plan, reply: &MembershipReply) {
        let Ok(membership) = &reply.membership else {
            if reply.must_answer
                && plan
                    .find_node(&reply.node)
                    .is_some_and(|node| node.roles.is_worker_only())
            {
                self.must_answer.insert(reply.node.clone());
            }
            return;
        };

        if let Some(veto) = &membership.reported_by_worker
            && is_veto_by_pool_node(veto)
        {
            let report = MembershipState::from_veto(veto.clone());
            self.reports.insert(POOLS_SOURCE.to_owned(), report);
        } else if reply.veto_against(InitTarget::Kubernetes).is_some() {
            self.reports.insert(reply.node.clone(), membership.clone());
        } else if reply.veto_against(InitTarget::Etcd).is_some() {
            // This report vetoes only a new etcd, so it must not replace an earlier one that also vetoes Kubernetes.
            self.reports
                .entry(reply.node.clone())
                .or_insert_with(|| membership.clone());
        }
    }

    /// Stores a veto which says that an API server with this cluster's CA has answered at the control plane endpoint.
    pub fn record_running_cluster(&mut self, plan: &Plan) -> Result<()> {
        let veto = format!("its API server has answered at {}", plan.kubernetes.endpoint);
        let reply = MembershipReply::from_veto("the endpoint", veto);
        let all_answered = false;
        self.update(plan, &[reply], all_answered)
    }

    /// Whether the worker `node` has shown signs of belonging to a cluster, so that initialising waits for its answer.
    pub fn must_answer(&self, node: &str) -> bool {
        self.must_answer.contains(node)
    }

    /// Returns a stored report that forbids initialising `target`. That of a pool's node comes first, as it lasts longest.
    pub fn veto_against(&self, target: InitTarget) -> Option<String> {
        let pool_report = self.reports.get_key_value(POOLS_SOURCE);
        let mut reports = pool_report.into_iter().chain(&self.reports);
        reports.find_map(|(node, membership)| find_veto(node, membership, target))
    }
}

/// Deletes the stored vetoes. A host that has joined does not need them.
pub fn delete_file() -> Result<()> {
    durable::remove(Path::new(VETOES_FILE))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::stored_samples::read_whole;

    #[test]
    fn stored_vetoes_are_read_whole_and_that_of_a_pools_node_is_recognised() {
        let vetoes: StoredVetoes = read_whole(include_bytes!("../../tests/stored/vetoes-1.json"));
        assert!(vetoes.must_answer("w2"));
        let pools_veto = vetoes.reports[POOLS_SOURCE].reported_by_worker.as_ref().unwrap();
        assert!(is_veto_by_pool_node(pools_veto));
        assert!(
            vetoes
                .veto_against(InitTarget::Kubernetes)
                .unwrap()
                .contains(pools_veto)
        );
    }
}
