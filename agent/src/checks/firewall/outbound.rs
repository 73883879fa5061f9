//! Checks that the host's firewall lets out the traffic that the node needs.

use super::rules::{FIX, check_required_traffic};
use crate::checks::prelude::*;
use crate::firewall::rules::flow::Direction;

pub const CHECK: Check = Check {
    id: "firewall.outbound",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The host's firewall lets it reach the cluster, now and after a reboot",
    why: "This works like firewall.inbound, for this host's connections to the other nodes' ports, to the API endpoint \
          and to an external etcd.",
    fix: FIX,
    preconditions: &[],
    evaluate: |facts| check_required_traffic(facts, &[Direction::Out]),
};
