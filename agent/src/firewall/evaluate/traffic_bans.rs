//! The owner's bans on a need's traffic, and keeping our rules from lifting them.

use super::need::Need;
use super::outcome::{ListedRule, Stop, packets_of};
use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::flow::{CLIENTS, Direction, Flow, PORTS, SERVERS};
use crate::firewall::rules::opening::Opening;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Hook, Key, Ruleset};

/// How many rules one opening may be cut into, to leave out banned addresses.
const MAX_PARTS: usize = 256;
/// kube-proxy and Calico drop by address too, which is no ban of the owner's.
const OF_THE_CLUSTER: &[&str] = &["KUBE-", "kube-proxy", "cali-"];

fn is_at_input(ban: &Stop, ruleset: &Ruleset) -> bool {
    ruleset.tables[ban.spot.table].chains[ban.base]
        .base
        .as_ref()
        .is_some_and(|base| base.hook == Hook::Input)
}

/// Every packet that comes from a client of `set`.
fn from_clients_of(set: &PacketSet) -> PacketSet {
    PacketSet::along(CLIENTS, &set.values(CLIENTS))
}

impl Need {
    /// The clients that rules of ours forward to the pods.
    fn forwarded_by_us(&self, ruleset: &Ruleset) -> Ranges {
        let pods = Ranges::of_nets(self.pods);
        let all = ruleset
            .tables
            .iter()
            .flat_map(|table| &table.chains)
            .flat_map(|chain| &chain.rules);
        let to_pods = all.filter(|rule| rule.is_ours && rule.listed(Key::Destination).overlaps(&pods));
        to_pods
            .flat_map(|rule| rule.listed(Key::Source).spans().to_vec())
            .collect()
    }

    /// The bans on one of its flows. A call to a node port is forwarded, and so would miss a ban in an input chain.
    fn bans(&self, flow: &Flow, ruleset: &Ruleset, budget: &Budget) -> Result<Vec<Stop>, TooIntricate> {
        let bans_on = |flow: &Flow| {
            ruleset.bans(
                &Flow {
                    ignores: OF_THE_CLUSTER,
                    ..flow.clone()
                },
                budget,
            )
        };
        let mut bans = bans_on(flow)?;
        for inbound in self
            .node_port_flows
            .iter()
            .filter(|inbound| inbound.protocol == flow.protocol)
        {
            let unbanned = PacketSet::of(&flow.region).without(&packets_of(&bans, budget)?, budget)?;
            let forwarded = PacketSet::along(CLIENTS, &self.forwarded_by_us(ruleset));
            let mut at_input = bans_on(inbound)?;
            at_input.retain(|ban| ban.doubt.is_none() && is_at_input(ban, ruleset));
            // Forwarding has no port to tell the node ports apart by, so only a ban from all of them carries over.
            let with_some_port = PacketSet::of(&inbound.region).without(&packets_of(&at_input, budget)?, budget)?;
            let unbanned = unbanned.without(&from_clients_of(&with_some_port), budget)?;
            for ban in &at_input {
                let packets = unbanned.and(&from_clients_of(&ban.packets), budget)?;
                let widened = |rule: &ListedRule| ListedRule {
                    matches: from_clients_of(&rule.matches),
                    ..*rule
                };
                let ban = Stop {
                    list: ban.list.as_ref().map(|list| list.iter().map(widened).collect()),
                    ..ban.clone()
                };
                bans.push(Stop {
                    is_bypassed: true,
                    ..ban.with(packets.and(&forwarded, budget)?)
                });
                bans.push(Stop {
                    is_bypassed: false,
                    ..ban.with(packets.without(&forwarded, budget)?)
                });
            }
        }
        bans.retain(|ban| !ban.packets.is_empty());
        Ok(bans)
    }

    /// Where a default drops what a later rule bans, the ban is named: opening the port would not lift it.
    pub(super) fn with_hidden_bans(
        &self,
        mut blocked: Vec<Stop>,
        flow: &Flow,
        ruleset: &Ruleset,
        budget: &Budget,
    ) -> Result<Vec<Stop>, TooIntricate> {
        if blocked.iter().all(|stop| stop.is_ban) {
            return Ok(blocked);
        }
        let closed = packets_of(blocked.iter().filter(|stop| !stop.is_ban), budget)?;
        let mut bans = self.bans(flow, ruleset, budget)?;
        bans.retain(|ban| ban.doubt.is_none());
        let banned = packets_of(&bans, budget)?;
        for stop in blocked.iter_mut().filter(|stop| !stop.is_ban) {
            stop.packets = stop.packets.without(&banned, budget)?;
        }
        for ban in bans {
            blocked.push(ban.with(ban.packets.and(&closed, budget)?));
        }
        blocked.retain(|stop| !stop.packets.is_empty());
        Ok(blocked)
    }

    /// The owner's bans that a rule of ours for this need keeps from working.
    pub fn bypassed_bans(&self, ruleset: &Ruleset) -> Result<Vec<Stop>, TooIntricate> {
        let mut bypassed = Vec::new();
        if !ruleset.has_rules_of_ours() {
            return Ok(bypassed);
        }
        for flow in &self.flows {
            let mut flow = flow.clone();
            // Our rule for forwarding covers more than the stand-ins for pods' traffic.
            if flow.way == Direction::Forward {
                flow.region.0[PORTS] = Ranges::between(1, u16::MAX.into());
                if self.opening.servers.is_none() {
                    flow.region.0[SERVERS] = Ranges::everyone(flow.family);
                }
            }
            bypassed.extend(
                self.bans(&flow, ruleset, &Budget::default())?
                    .into_iter()
                    .filter(|ban| ban.is_bypassed),
            );
        }
        Ok(bypassed)
    }

    /// Whether a rule of ours in `table` can be what bypasses this ban.
    pub fn is_bypassed_in(&self, table: usize, ban: &Stop, ruleset: &Ruleset) -> bool {
        ban.spot.table == table || self.opening.way == Direction::Forward && is_at_input(ban, ruleset)
    }

    /// Cuts the addresses of `banned` out of an opening. If that takes too many rules, only today's nodes are kept.
    pub fn without_banned(
        &self,
        whole: &Opening,
        banned: &PacketSet,
        budget: &Budget,
    ) -> Result<Vec<Opening>, TooIntricate> {
        let banned = banned.and(&whole.addresses(), budget)?;
        if banned.is_empty() {
            return Ok(vec![whole.clone()]);
        }
        let banned = if whole.way == Direction::Forward {
            let mut pairs = Vec::new();
            for pair in banned.address_pairs() {
                // Making a set costs about as much as this many steps.
                budget.spend(20)?;
                pairs.push(PacketSet::of(&pair));
            }
            PacketSet::union(&pairs, budget)?
        } else {
            PacketSet::along(self.far_axis(), &banned.values(self.far_axis()))
        };
        let allowed = whole.addresses().without(&banned, budget)?;
        let nodes = PacketSet::along(self.far_axis(), &Ranges::of_nets(self.nodes.iter().copied()));
        let choices = [allowed.clone(), allowed.and(&nodes, budget)?];
        let mut as_rules = choices
            .iter()
            .map(|set| whole.parts(set).take(MAX_PARTS + 1).collect::<Vec<_>>());
        Ok(as_rules.find(|parts| parts.len() <= MAX_PARTS).unwrap_or_default())
    }
}
