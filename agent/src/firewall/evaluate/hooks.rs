//! What the kernel would do with a flow: every hook on its way, and every base chain on each hook.

use std::cmp::Reverse;

use super::outcome::{Outcome, Stop};
use super::traversal::{Mode, Walk};
use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::flow::{Direction, Flow, Leg, Stage};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::packets::{Marks, Packets, Scene, gather};
use crate::firewall::rules::ruleset::{Base, Hook, Ruleset, Table};

const CONNTRACK_PRIORITY: i64 = -200;
/// What kube-proxy puts on a packet that it sends on to a pod.
const MASQUERADE_MARK: u128 = 0x4000;

/// The kernel runs all NAT chains of a hook at one priority.
fn effective_priority(base: &Base) -> i64 {
    match base.hook {
        _ if !base.is_nat => base.priority,
        Hook::Prerouting | Hook::Output => -100,
        _ => 100,
    }
}

impl Ruleset {
    /// The base chains that a packet meets at one stage, in order. Of equal priorities, the later made runs first.
    fn chains_at(&self, flow: &Flow, leg: Leg, stage: Stage<'_>) -> Vec<(usize, usize, &Base)> {
        let device = if stage.hook == Hook::Ingress {
            stage.from
        } else {
            stage.to
        };
        let on_bridge = flow
            .bridges
            .iter()
            .any(|bridge| [stage.from, stage.to].contains(&bridge.as_str()));
        // Over loopback, the addresses were settled on the way out.
        let translates = leg == Leg::First && (flow.way != Direction::Loopback || stage.from.is_empty());
        let runs = |table: &Table, base: &Base| match base.hook {
            hook if hook != stage.hook => false,
            Hook::Ingress | Hook::Egress => base.devices.iter().any(|name| crate::host::pattern::fits(name, device)),
            hook if table.family == "bridge" => on_bridge && hook != Hook::Forward,
            _ => translates || !base.is_nat,
        };
        let mut found = Vec::new();
        for (position, table) in self
            .tables
            .iter()
            .enumerate()
            .filter(|(_, table)| table.sees(flow.family))
        {
            if !flow.ignores.iter().any(|start| table.name.starts_with(start)) {
                let bases = table
                    .chains
                    .iter()
                    .enumerate()
                    .filter_map(|(at, chain)| Some((at, chain.base.as_ref()?)));
                found.extend(
                    bases
                        .filter(|(_, base)| runs(table, base))
                        .map(|(at, base)| (position, at, base)),
                );
            }
        }
        found.sort_by_key(|&(table, chain, base)| (effective_priority(base), base.priority, Reverse((table, chain))));
        found
    }

    pub fn judge(&self, flow: &Flow, budget: &Budget) -> Result<Outcome, TooIntricate> {
        let (passing, stops) = self.follow(flow, Mode::AsTheKernel, budget)?;
        Outcome::new(passing, stops, budget)
    }

    /// Where the owner's bans would stop the flow, if no default closed it and no rule of ours opened it.
    pub fn bans(&self, flow: &Flow, budget: &Budget) -> Result<Vec<Stop>, TooIntricate> {
        let (_, mut stops) = self.follow(flow, Mode::BansOnly, budget)?;
        stops.retain(|stop| stop.is_ban);
        Ok(stops)
    }

    /// Returns the packets that get through, and where the others end.
    fn follow(&self, flow: &Flow, mode: Mode, budget: &Budget) -> Result<(Vec<Packets>, Vec<Stop>), TooIntricate> {
        let marks = Marks {
            packet: Some(0),
            connection: Some(0),
            is_untracked: false,
            was_untracked: false,
        };
        let set = PacketSet::of(&flow.region);
        let mut groups = vec![Packets {
            set,
            marks,
            doubt: None,
            zone: None,
            is_opened: false,
        }];
        let mut stops = Vec::new();
        for &leg in flow.legs() {
            for Packets { marks, .. } in &mut groups {
                marks.was_untracked |= std::mem::take(&mut marks.is_untracked);
                marks.packet = Some(if flow.is_translated && leg == Leg::First {
                    MASQUERADE_MARK
                } else {
                    0
                });
            }
            let mut has_met_conntrack = false;
            for stage in flow.stages(leg) {
                for (position, chain, base) in self.chains_at(flow, leg, stage) {
                    let table = &self.tables[position];
                    let is_past_conntrack = has_met_conntrack
                        || match stage.hook {
                            Hook::Ingress => false,
                            Hook::Prerouting | Hook::Output => effective_priority(base) > CONNTRACK_PRIORITY,
                            _ => true,
                        };
                    let scene = Scene {
                        flow,
                        leg,
                        stage,
                        is_past_conntrack,
                        knows_interfaces: table.family != "bridge",
                        takes_sets_as_listed: mode == Mode::BansOnly,
                        budget,
                    };
                    let is_left_to_cni = stage.hook == Hook::Forward
                        && table.name == "filter"
                        && flow.cni_backend == Some(table.backend);
                    let policy_drops = base.drops && !is_left_to_cni && mode == Mode::AsTheKernel;
                    let (skipping, entering) = groups.into_iter().partition(|it| base.is_nat && it.marks.is_untracked);
                    let walk = Walk::new(table, position, chain, scene, mode, &mut stops);
                    let accepted = walk.base_chain(entering, policy_drops)?;
                    groups = skipping;
                    let accepted = accepted.into_iter().map(|it| Packets {
                        zone: None,
                        is_opened: false,
                        ..it
                    });
                    gather(&mut groups, accepted, budget)?;
                }
                has_met_conntrack |= stage.hook != Hook::Ingress;
            }
        }
        Ok((groups, stops))
    }
}
