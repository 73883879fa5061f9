//! Finds the pools' nodes that a control plane's new bundle would shut out, although they are enrolled.

use ipnet::IpNet;
use joinwright_model::join;
use joinwright_model::plan::Plan;

use crate::facts::Facts;
use crate::kube::enrolments::Enrolment;

const MAX_NAMES_SHOWN: usize = 5;

/// Returns a reason to refuse if `plan` lacks an enrolled node's pool, or would close the firewall to its address.
///
/// `old_plan` is the installed bundle's. The first line of the reason is the problem, and the second is advice.
pub fn find_refusal(plan: &Plan, old_plan: &Plan, facts: &Facts) -> Option<String> {
    if old_plan.pools.is_empty() {
        return None;
    }
    let node_subnets = IpNet::aggregate(&plan.network.node_subnets);
    let is_open = |inner: IpNet| node_subnets.iter().any(|subnet| subnet.contains(&inner));

    let keeps_pools = old_plan
        .pools
        .iter()
        .all(|pool| plan.find_pool(&pool.identity.name).is_some());
    let pool_subnets = old_plan.pools.iter().flat_map(|pool| pool.identity.subnets.iter());
    // Any other subnet may have been a pool's, and still have its nodes. A single address is a listed node's.
    let is_single_address = |subnet: &IpNet| subnet.prefix_len() == subnet.max_prefix_len();
    let other_subnets = old_plan.network.node_subnets.iter().copied();
    let keeps_subnets = pool_subnets
        .chain(other_subnets.filter(|subnet| !is_single_address(subnet)))
        .all(is_open);
    if keeps_pools && keeps_subnets {
        return None;
    }

    let name_if_dropped = |enrolment: Enrolment| {
        let is_reachable = enrolment.node.addresses.iter().map(IpNet::from).all(is_open);
        let is_kept = is_reachable && plan.find_pool(&enrolment.pool).is_some();
        (!is_kept).then_some(enrolment.node.name)
    };
    let problem = "the bundle removes a pool, or takes a subnet out of network.nodeSubnets";
    let listing = facts.read_as_admin("the pools' nodes cannot be listed", async |client| {
        Enrolment::list(client, name_if_dropped).await
    });
    let dropped: Vec<_> = match listing {
        Ok(names) => names.into_iter().flatten().collect(),
        Err(error) => {
            return Some(format!(
                "{problem}, and {}.\nTry again once the API server answers.",
                error.reason
            ));
        }
    };
    if dropped.is_empty() {
        return None;
    }
    Some(format!(
        "{problem}, which shuts out {}{}.\nRun `joinwright-agent node remove NAME` for each of those nodes first.",
        join(dropped.iter().take(MAX_NAMES_SHOWN), ", "),
        if dropped.len() > MAX_NAMES_SHOWN { ", ..." } else { "" }
    ))
}
