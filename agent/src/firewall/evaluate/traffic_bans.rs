//! Finds the administrator's bans on required traffic, and keeps joinwright's rules from bypassing them.

use super::need::Need;
use super::outcome::{BatchedRule, Stop, packets_of};
use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::condition::Key;
use crate::firewall::rules::flow::{CLIENTS, Direction, Flow, PORTS, SERVERS};
use crate::firewall::rules::opening::Opening;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Hook, Ruleset};

/// How many rules one rule may be split into, to leave out banned addresses.
const MAX_SPLIT_RULES: usize = 256;
/// How the tables and chains of kube-proxy and Calico start. They drop by address too, but those drops are not bans.
const CLUSTER_CHAIN_PREFIXES: &[&str] = &["KUBE-", "kube-proxy", "cali-"];
/// Building a `PacketSet` costs about as much as this many steps of the budget.
const STEPS_PER_PACKET_SET: usize = 20;

impl Need {
    /// Where a default drops packets that a later rule also bans, attributes them to the ban. That is the rule to
    /// report, because opening the port would not let them in.
    pub(super) fn reveal_hidden_bans(
        &self,
        mut blocked: Vec<Stop>,
        flow: &Flow,
        ruleset: &Ruleset,
        budget: &Budget,
    ) -> Result<Vec<Stop>, TooIntricate> {
        if blocked.iter().all(|stop| stop.is_ban) {
            return Ok(blocked);
        }
        let dropped_by_default = packets_of(blocked.iter().filter(|stop| !stop.is_ban), budget)?;
        let mut bans = self.bans_on_flow(flow, ruleset, budget)?;
        bans.retain(|ban| ban.doubt.is_none());
        let banned = packets_of(&bans, budget)?;

        for stop in blocked.iter_mut().filter(|stop| !stop.is_ban) {
            stop.packets = stop.packets.without(&banned, budget)?;
        }
        for mut ban in bans {
            ban.packets = ban.packets.intersection(&dropped_by_default, budget)?;
            blocked.push(ban);
        }
        blocked.retain(|stop| !stop.packets.is_empty());
        Ok(blocked)
    }

    /// The bans that have no effect on this traffic, because a rule of joinwright's accepts it first.
    pub fn bypassed_bans(&self, ruleset: &Ruleset) -> Result<Vec<Stop>, TooIntricate> {
        let mut bypassed = Vec::new();
        if !ruleset.all_rules().any(|rule| rule.is_ours) {
            return Ok(bypassed);
        }
        for flow in &self.flows {
            let flow = self.widen_to_allow_rule(flow);
            let bans = self.bans_on_flow(&flow, ruleset, &Budget::default())?;
            bypassed.extend(bans.into_iter().filter(|ban| ban.is_bypassed));
        }
        Ok(bypassed)
    }

    /// Widens `flow` to all that joinwright's rule for it allows. A forwarded flow only has examples of the pods'
    /// traffic, while the rule covers every port, and often every destination.
    fn widen_to_allow_rule(&self, flow: &Flow) -> Flow {
        let mut flow = flow.clone();
        if flow.way == Direction::Forward {
            flow.region.0[PORTS] = Ranges::between(1, u16::MAX.into());
            if self.opening.servers.is_none() {
                flow.region.0[SERVERS] = Ranges::everyone(flow.family);
            }
        }
        flow
    }

    /// Whether a rule of joinwright's for this traffic, in the table with the index `table`, could bypass `ban`.
    //@rename can_bypass_ban_from_table
    pub fn is_bypassed_in(&self, table: usize, ban: &Stop, ruleset: &Ruleset) -> bool {
        ban.spot.table == table || (self.opening.way == Direction::Forward && is_on_input_hook(ban, ruleset))
    }

    /// Splits `rule` into rules that leave out the addresses of `banned`.
    ///
    /// If that takes too many rules, they only cover today's nodes. If that still takes too many, there are none.
    //@rename split_around_bans
    pub fn without_banned(
        &self,
        rule: &Opening,
        banned: &PacketSet,
        budget: &Budget,
    ) -> Result<Vec<Opening>, TooIntricate> {
        let banned = banned.intersection(&rule.addresses(), budget)?;
        if banned.is_empty() {
            return Ok(vec![rule.clone()]);
        }

        // The rules are only split by address, so an address that is banned from any port is left out altogether.
        let axis = self.far_axis();
        let excluded = if rule.way == Direction::Forward {
            widen_to_all_ports(&banned, budget)?
        } else {
            PacketSet::along(axis, &banned.values(axis))
        };
        let allowed = rule.addresses().without(&excluded, budget)?;
        let nodes = PacketSet::along(axis, &Ranges::of_nets(self.nodes.iter().copied()));
        let allowed_nodes = allowed.intersection(&nodes, budget)?;

        for packets in [allowed, allowed_nodes] {
            let rules: Vec<_> = rule.copies_covering(&packets).take(MAX_SPLIT_RULES + 1).collect();
            if rules.len() <= MAX_SPLIT_RULES {
                return Ok(rules);
            }
        }
        Ok(Vec::new())
    }

    /// The bans on `flow`, which is one of this traffic's flows.
    ///
    /// A connection to a node port is forwarded, and so never meets a ban in an input chain. Such a ban is meant to
    /// stop it all the same, so it counts as a ban on the forwarded flow.
    fn bans_on_flow(&self, flow: &Flow, ruleset: &Ruleset, budget: &Budget) -> Result<Vec<Stop>, TooIntricate> {
        let mut bans = find_administrators_bans(flow, ruleset, budget)?;
        for node_port_flow in &self.node_port_flows {
            if node_port_flow.protocol == flow.protocol {
                let not_banned = PacketSet::of(&flow.region).without(&packets_of(&bans, budget)?, budget)?;
                bans.extend(self.carry_over_node_port_bans(node_port_flow, &not_banned, ruleset, budget)?);
            }
        }
        bans.retain(|ban| !ban.packets.is_empty());
        Ok(bans)
    }

    /// Turns the bans that input chains have on `node_port_flow` into bans on the same clients' `forwarded` packets.
    fn carry_over_node_port_bans(
        &self,
        node_port_flow: &Flow,
        forwarded: &PacketSet,
        ruleset: &Ruleset,
        budget: &Budget,
    ) -> Result<Vec<Stop>, TooIntricate> {
        let mut input_bans = find_administrators_bans(node_port_flow, ruleset, budget)?;
        input_bans.retain(|ban| ban.doubt.is_none() && is_on_input_hook(ban, ruleset));

        // A forwarded packet does not show which node port it came to, so only a ban from all of them carries over.
        let still_open = PacketSet::of(&node_port_flow.region).without(&packets_of(&input_bans, budget)?, budget)?;
        let of_fully_banned_clients = forwarded.without(&all_packets_of_clients_in(&still_open), budget)?;
        let allowed_by_joinwright = PacketSet::along(CLIENTS, &self.clients_forwarded_by_joinwright(ruleset));

        let mut bans = Vec::new();
        for mut ban in input_bans {
            let packets = of_fully_banned_clients.intersection(&all_packets_of_clients_in(&ban.packets), budget)?;
            if let Some(batch) = &mut ban.batch {
                *batch = batch.iter().map(widen_to_clients).collect();
            }
            bans.push(Stop {
                is_bypassed: true,
                ..ban.with_packets(packets.intersection(&allowed_by_joinwright, budget)?)
            });
            bans.push(Stop {
                is_bypassed: false,
                ..ban.with_packets(packets.without(&allowed_by_joinwright, budget)?)
            });
        }
        Ok(bans)
    }

    /// The clients whose packets joinwright's rules allow to be forwarded to the pods.
    fn clients_forwarded_by_joinwright(&self, ruleset: &Ruleset) -> Ranges {
        let pods = Ranges::of_nets(self.pods);
        let mut clients = Vec::new();
        for rule in ruleset.all_rules() {
            if rule.is_ours && rule.listed(Key::Destination).overlaps(&pods) {
                clients.extend_from_slice(rule.listed(Key::Source).spans());
            }
        }
        clients.into_iter().collect()
    }
}

/// The bans on `flow` outside the chains of kube-proxy and Calico.
fn find_administrators_bans(flow: &Flow, ruleset: &Ruleset, budget: &Budget) -> Result<Vec<Stop>, TooIntricate> {
    let flow = Flow {
        ignores: CLUSTER_CHAIN_PREFIXES,
        ..flow.clone()
    };
    ruleset.find_bans(&flow, budget)
}

fn is_on_input_hook(ban: &Stop, ruleset: &Ruleset) -> bool {
    let base_chain = &ruleset.tables[ban.spot.table].chains[ban.base];
    base_chain.base.as_ref().is_some_and(|base| base.hook == Hook::Input)
}

/// Every packet, to any server and port, from a client that has a packet in `packets`.
fn all_packets_of_clients_in(packets: &PacketSet) -> PacketSet {
    PacketSet::along(CLIENTS, &packets.values(CLIENTS))
}

/// The same rule, as if it matched its clients whatever the server and the port.
fn widen_to_clients(rule: &BatchedRule) -> BatchedRule {
    BatchedRule {
        matches: all_packets_of_clients_in(&rule.matches),
        ..*rule
    }
}

/// Every packet, on any port, between a client and a server that have a packet in `packets`.
fn widen_to_all_ports(packets: &PacketSet, budget: &Budget) -> Result<PacketSet, TooIntricate> {
    let mut pairs = Vec::new();
    for pair in packets.address_pairs() {
        budget.spend(STEPS_PER_PACKET_SET)?;
        pairs.push(PacketSet::of(&pair));
    }
    PacketSet::union_all(&pairs, budget)
}
