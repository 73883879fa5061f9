//! Decides which nodes a control plane serves: those in its bundle, its pools' nodes, and workers that were added to the
//! cluster file after its bundle was rendered.

use std::net::IpAddr;

use joinwright_model::join;
use joinwright_model::plan::{ClusterNode, Plan};

use super::pools;
use super::refusal::Refusal;
use crate::facts::Facts;
use crate::kube::enrolments::Enrolment;
use crate::kube::node_settings::NodeSettings;
use crate::peer::identity::{PeerIdentity, PeerKind, SignedSettings};
use crate::state::bootstrap::InProgress;

const DELIVER_BUNDLE: &str = "Deliver the latest bundle there";

/// A node that may use a control plane's routes.
pub struct Caller {
    pub node: ClusterNode,
    /// Its taints, and at least those of its labels that its kubelet may not set. They never come from a request.
    pub settings: NodeSettings,
    /// Its record, if it is a pool's node.
    pub enrolment: Option<Enrolment>,
}

/// Checks that the caller may use a control plane's routes, and that this host can serve them.
pub fn authorise(
    facts: &Facts,
    identity: &PeerIdentity,
    signed_settings: SignedSettings,
    source: IpAddr,
) -> Result<Caller, Refusal> {
    let plan = require_control_plane(facts)?;
    let node = accept_node(plan, identity, source)?;
    require_joined(facts, plan)?;

    let mut settings = NodeSettings::of(plan, &node);
    let mut enrolment = None;
    if identity.kind == PeerKind::PoolNode {
        enrolment = Some(pools::require_enrolment(facts, &node, &identity.key_fingerprint)?);
    } else if plan.find_node(&identity.name).is_none() {
        settings.labels.extend(signed_settings.labels);
        settings = NodeSettings::new(settings.labels, &signed_settings.taints);
    }
    Ok(Caller {
        node,
        settings,
        enrolment,
    })
}

/// Returns this host's plan, if the host is a control plane.
pub fn require_control_plane(facts: &Facts) -> Result<&Plan, Refusal> {
    match facts.expected.plan_from_bundle() {
        Some(plan) if facts.expected.is_control_plane() => Ok(plan),
        _ => Err(Refusal::unavailable("this host is not a control plane")),
    }
}

pub fn require_joined(facts: &Facts, plan: &Plan) -> Result<(), Refusal> {
    let in_progress = InProgress::read(plan).map_err(|error| Refusal::unavailable(format!("{error:#}")))?;
    if in_progress.kubeadm.is_some() || !facts.expected.has_joined() {
        return Err(Refusal::unavailable("this control plane has not joined yet"));
    }
    Ok(())
}

/// Returns the node that a certificate stands for. The request must come from an address in that certificate.
///
/// Whether the certificate's key is revoked has been checked before.
pub fn accept_node(plan: &Plan, identity: &PeerIdentity, source: IpAddr) -> Result<ClusterNode, Refusal> {
    let name = &identity.name;
    if !identity.addresses.contains(&source.to_canonical()) {
        return Err(Refusal::forbidden(format!(
            "the bundle of {name} is for {}, but the request comes from {source}",
            join(&identity.addresses, " and ")
        )));
    }

    if identity.kind == PeerKind::PoolNode {
        // It may be outside the pool's subnet by now, because a smaller subnet only keeps new hosts out.
        return match (plan.pool_of(name), identity.to_worker(plan)) {
            (Some(_), Some(node)) => Ok(node),
            _ => Err(Refusal::unavailable(format!(
                "the pool of {name} is not in this control plane's bundle. {DELIVER_BUNDLE}"
            ))),
        };
    }

    let Some(listed) = plan.find_node(name) else {
        return accept_new_worker(plan, identity);
    };
    let addresses_match = listed
        .addresses
        .iter()
        .all(|address| identity.addresses.contains(&address));
    if listed.roles != identity.roles || !addresses_match {
        return Err(Refusal::unavailable(format!(
            "{name} has other roles or addresses in this control plane's bundle. {DELIVER_BUNDLE}"
        )));
    }
    Ok(listed.clone())
}

/// Accepts a worker that this host's bundle lacks. Only a render can have signed its certificate.
fn accept_new_worker(plan: &Plan, identity: &PeerIdentity) -> Result<ClusterNode, Refusal> {
    let name = &identity.name;
    let refuse = |detail: &str| {
        Refusal::unavailable(format!(
            "{name} is not in this control plane's bundle{detail}. {DELIVER_BUNDLE}"
        ))
    };
    let worker = identity.to_worker(plan).ok_or_else(|| refuse(""))?;
    for address in worker.addresses.iter() {
        if !plan.network.node_subnets.iter().any(|subnet| subnet.contains(&address)) {
            return Err(refuse(&format!(", whose network.nodeSubnets lack {address}")));
        }
        if let Some(owner) = plan.find_node_at(address) {
            return Err(refuse(&format!(", in which {address} belongs to {}", owner.name)));
        }
    }
    Ok(worker)
}

#[cfg(test)]
mod tests {
    use joinwright_model::names::Role;

    use super::*;
    use crate::checks::fixture::control_plane_with_pool;

    /// Returns the HTTP status and the reason of the refusal, or an empty text.
    fn refusal(name: &str, role: Role, address: &str, kind: PeerKind) -> String {
        let identity = PeerIdentity {
            name: name.to_owned(),
            addresses: vec![address.parse().unwrap()],
            roles: [role].into_iter().collect(),
            key_fingerprint: String::new(),
            kind,
        };
        let expected = control_plane_with_pool();
        let result = accept_node(expected.require_plan().unwrap(), &identity, identity.addresses[0]);
        result.err().map(|refusal| refusal.reason).unwrap_or_default()
    }

    #[test]
    fn a_node_that_the_bundle_lacks_is_accepted_only_as_a_worker_at_a_free_address_in_the_node_subnets() {
        let listed = |name, role, address| refusal(name, role, address, PeerKind::ListedNode);
        assert_eq!(listed("w1", Role::Worker, "192.0.2.21"), "");
        assert_eq!(listed("w2", Role::Worker, "192.0.2.22"), "");
        assert!(listed("w1", Role::Worker, "192.0.2.22").contains("other roles or addresses"));
        assert!(listed("w2", Role::Worker, "192.0.2.21").contains("belongs to w1"));
        assert!(listed("w2", Role::Worker, "198.51.100.22").contains("nodeSubnets lack 198.51.100.22"));
        for role in [Role::ControlPlane, Role::Etcd] {
            assert!(listed("n", role, "192.0.2.22").contains("n is not in this control plane's bundle."));
        }
    }

    #[test]
    fn a_pools_node_is_accepted_only_while_the_bundle_has_its_pool() {
        let pool_node = |name| refusal(name, Role::Worker, "192.0.2.101", PeerKind::PoolNode);
        assert_eq!(pool_node("web-0123456789ab"), "");
        assert!(pool_node("db-0123456789ab").contains("the pool of db-0123456789ab is not in"));
    }
}
