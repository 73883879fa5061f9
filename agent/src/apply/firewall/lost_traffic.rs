//! On a node that has joined, no change of our rules may close a port that another node reaches today.

use super::simulation::Trial;
use crate::facts::{Fact, FactError, Facts};
use crate::firewall::rules::budget::Budget;
use crate::firewall::rules::flow::Leg;
use crate::firewall::rules::opening::Opening;
use crate::firewall::rules::outcome::packets_of;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::Ruleset;

/// Traffic of the cluster that gets through now, and would not after a change.
pub struct CutOff {
    /// Our rules that overlap any of these have to stay as they are.
    pub openings: Vec<Opening>,
    pub note: String,
}

/// `trial` has the rules as they would be.
pub fn find(facts: &Facts, now: &Ruleset, trial: &Trial<'_>) -> Fact<Vec<CutOff>> {
    let mut found = Vec::new();
    for need in facts.needs()? {
        let budget = &Budget::default();
        let after = Trial::obstacles_in(facts, trial.rules(), need)?;
        if after.is_empty() {
            continue;
        }
        let before = Trial::obstacles_in(facts, now, need)?;
        let blocked_now = packets_of(before.iter().map(|obstacle| &obstacle.stop), budget).map_err(FactError::new)?;
        let nodes = match need.nodes[..] {
            [] => PacketSet::All,
            _ => PacketSet::along(need.far_axis(), &Ranges::of_nets(need.nodes.iter().copied())),
        };
        for obstacle in after {
            let lost = obstacle
                .stop
                .packets
                .without(&blocked_now, budget)
                .map_err(FactError::new)?;
            if lost.overlaps(&nodes, budget).map_err(FactError::new)? {
                let both_legs =
                    |remote: &ipnet::IpNet| [Leg::First, Leg::Reply].map(|leg| need.opening_for(*remote, leg));
                found.push(CutOff {
                    openings: obstacle.remotes.iter().flat_map(both_legs).collect(),
                    note: format!(
                        "Without a rule of ours, {} would be {}. This node has joined, so ours stays, and keeps that rule from \
                         working. Allow the cluster's addresses before it, and apply again. To cut them off, pass --force.",
                        need.describe(&obstacle),
                        trial.rules().describe(&obstacle.stop)
                    ),
                });
            }
        }
    }
    Ok(found)
}
