//! Checks that the host's firewall lets in the traffic that the node needs.

use super::rules::{FIX, check_required_traffic};
use crate::checks::prelude::*;
use crate::firewall::rules::flow::Direction;

pub const CHECK: Check = Check {
    id: "firewall.inbound",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The host's firewall lets the cluster in, now and after a reboot",
    why: "Other hosts must reach this node's ports, such as the kubelet's. This check sends no packets. For each \
          port, it works out from the firewall's rules whether they let in the hosts that need the port, and let the \
          replies out. It evaluates every table and chain of nftables, iptables-nft and iptables-legacy, because an \
          accept in one table does not undo a drop in another. It also evaluates the rules that firewalld, ufw, \
          nftables.service and saved iptables files will load at boot. The other nodes' addresses come from the \
          node's bundle (the files that `joinwright render` makes for it). Without a bundle, a port fails only if it \
          is closed to everyone. The check also warns if a rule that the agent added lets in an address that you \
          block in a later rule.",
    fix: FIX,
    preconditions: &[],
    evaluate: |facts| check_required_traffic(facts, &[Direction::In, Direction::Loopback]),
};
