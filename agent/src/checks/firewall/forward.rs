//! Checks that the host's firewall forwards the pods' traffic.

use super::rules::{FIX, check_required_traffic};
use crate::checks::prelude::*;
use crate::firewall::rules::flow::Direction;

pub const CHECK: Check = Check {
    id: "firewall.forward",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The host's firewall forwards pod traffic, now and after a reboot",
    why: "Even with every port open, a forward chain can reject what pods send. This check works that out from the \
          firewall's rules. It does not report a plain DROP policy on iptables' FORWARD chain, which Docker sets, \
          because Flannel, Calico and Cilium add their own accept rules there. Kubernetes NetworkPolicies are not \
          checked.",
    fix: FIX,
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate: |facts| check_required_traffic(facts, &[Direction::Forward]),
};
