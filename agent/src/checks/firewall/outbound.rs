//! Checks that the host's firewall lets out the traffic that the node needs.

use super::rules::{FIX, check_required_traffic};
use crate::checks::prelude::*;
use crate::firewall::rules::flow::Direction;

pub const CHECK: Check = Check {
    id: "firewall.outbound",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The host's firewall lets it reach the cluster, now and after a reboot",
    why: "This host must connect to the other nodes' ports, to the API endpoint, and to an external etcd if there is \
          one. This check sends no packets. It works out whether the host's firewall allows those connections, from \
          the live rules of nftables and iptables and from the rules that will be loaded at boot.",
    fix: FIX,
    preconditions: &[],
    evaluate: |facts| check_required_traffic(facts, &[Direction::Out]),
};
