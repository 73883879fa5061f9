//! Reads this host's expected state from its bundle, and detects whether the node has joined the bundle's cluster.

use anyhow::Result;
use joinwright_model::plan::Plan;
use joinwright_model::report::Phase;

use super::description::{ExpectedOrigin, ExpectedState};
use super::discover::DiscoveryHints;
use crate::bundle::Bundle;
use crate::etcd::local::read_stored_ids_in;
use crate::kube::kubeconfig::Kubeconfig;

impl ExpectedState {
    /// Describes this host from the installed bundle or, if there is none, from the host's own files.
    pub fn of_this_host() -> Result<Self> {
        let assumed_phase = None;
        Ok(match Bundle::read_installed()? {
            Some(bundle) => Self::from_bundle(bundle, assumed_phase),
            None => Self::discover(&DiscoveryHints::default(), assumed_phase),
        })
    }

    /// Describes the host from `bundle`. If no `phase` is given, the host's files decide whether the node has joined.
    pub fn from_bundle(bundle: Bundle, phase: Option<Phase>) -> Self {
        let plan = &bundle.manifest.plan;
        let phase = match phase {
            Some(phase) => phase,
            None if has_joined(plan) => Phase::PostJoin,
            None => Phase::PreJoin,
        };
        Self {
            phase,
            name: plan.node.name.to_string(),
            addresses: plan.node.addresses.iter().collect(),
            roles: plan.node.roles.clone(),
            cni: Some(plan.network.cni),
            pod_subnets: plan.network.pod_subnets.iter().collect(),
            service_subnets: plan.network.service_subnets.iter().collect(),
            version: Some(plan.kubernetes.version),
            endpoint: Some(plan.kubernetes.endpoint.clone()),
            etcd: plan.etcd.clone(),
            // `bootstrap` sets these two later, if the node joins an existing cluster.
            cluster_exists: false,
            join_certificate: None,
            origin: ExpectedOrigin::Bundle(bundle),
        }
    }
}

/// Whether the node has joined: its kubelet trusts the bundle's CA or, on a host without a kubelet, its etcd has data.
///
/// If a file exists but cannot be read, the node counts as joined, since most likely a join created that file.
fn has_joined(plan: &Plan) -> bool {
    if plan.node.roles.runs_kubelet() {
        return match Kubeconfig::read_for_kubelet() {
            Ok(Some(kubeconfig)) => kubeconfig.trusts_ca(&plan.kubernetes.ca_hash),
            Ok(None) => false,
            Err(_) => true,
        };
    }
    let Some(data_dir) = &plan.etcd.data_dir else {
        return false;
    };
    match read_stored_ids_in(data_dir.as_str()) {
        Ok(data) => data.is_some(),
        Err(_) => true,
    }
}
