//! Checks that the host's firewall lets in the traffic that the node needs.

use super::rules::{FIX, check_required_traffic};
use crate::checks::prelude::*;
use crate::firewall::rules::flow::Direction;

pub const CHECK: Check = Check {
    id: "firewall.inbound",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The host's firewall lets the cluster in, now and after a reboot",
    why: "For each port that the node's roles use, the check works out whether the firewall lets in the hosts that \
          need the port, and lets the replies out. It evaluates every table and chain of nftables, iptables-nft and \
          iptables-legacy, because an accept in one table does not undo a drop in another. It also evaluates the rules \
          that firewalld, ufw, nftables.service and saved iptables files will load at boot. Without a bundle the other \
          nodes are not known, so a port fails only if it is closed to everyone. The check also warns if a rule that \
          `apply` added lets in an address that a rule further down bans.",
    fix: FIX,
    preconditions: &[],
    evaluate: |facts| check_required_traffic(facts, &[Direction::In, Direction::Loopback]),
};
