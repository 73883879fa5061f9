//! Evaluates a flow against a whole ruleset: passes its packets through every hook on their path, and through every
//! base chain on each hook, in the kernel's order.
//!
//! A flow is a set of connections that take the same path through the host. It is evaluated in *phases*, one for
//! each packet: the three packets of the handshake for TCP, and only the first packet for other protocols.

use std::cmp::Reverse;
use std::mem;

use super::flow_result::{BlockedPackets, FlowResult};
use super::matcher::Matcher;
use super::packet_group::{PacketGroup, merge_into};
use super::traversal::{EvaluationMode, Traversal};
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::flow::{Direction, Flow, FlowPhase, HookPoint};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ruleset::{BaseChain, Hook, Ruleset, Table};
use crate::host::pattern;

/// The priority at which the kernel runs connection tracking, on the prerouting and output hooks.
const CONNTRACK_PRIORITY: i64 = -200;
const DESTINATION_NAT_PRIORITY: i64 = -100;
const SOURCE_NAT_PRIORITY: i64 = 100;
/// The mark that kube-proxy puts on a packet which it sends on to a pod.
const MASQUERADE_MARK: u128 = 0x4000;

impl Ruleset {
    /// Works out what the kernel would do with each packet of `flow`.
    pub fn evaluate(&self, flow: &Flow, budget: &StepBudget) -> Result<FlowResult, RulesetTooComplex> {
        let evaluation = Evaluation::run(self, flow, EvaluationMode::LikeKernel, budget)?;
        FlowResult::new(evaluation.passing, evaluation.blocked_sets, budget)
    }

    /// Finds the bans on `flow`: the rules that drop its packets because of the other host's address.
    ///
    /// This includes the bans that the packets never reach, because a default deny (such as a final reject) drops them
    /// first, or because a rule of joinwright's accepts them first.
    pub(super) fn find_bans(&self, flow: &Flow, budget: &StepBudget) -> Result<Vec<BlockedPackets>, RulesetTooComplex> {
        let mut blocked_sets = Evaluation::run(self, flow, EvaluationMode::FindBans, budget)?.blocked_sets;
        blocked_sets.retain(|blocked| blocked.is_ban);
        Ok(blocked_sets)
    }
}

/// A base chain, and where it is in the ruleset.
struct AttachedChain<'a> {
    table_index: usize,
    chain_index: usize,
    base: &'a BaseChain,
}

/// The state of one flow on its way through a ruleset.
struct Evaluation<'a> {
    ruleset: &'a Ruleset,
    flow: &'a Flow,
    mode: EvaluationMode,
    budget: &'a StepBudget,
    /// The packets that have got through every chain so far.
    passing: Vec<PacketGroup>,
    /// The other packets, with the rules that blocked them.
    blocked_sets: Vec<BlockedPackets>,
}

impl<'a> Evaluation<'a> {
    /// Evaluates each phase of `flow` in turn, for the connections that got through the phases before it.
    fn run(
        ruleset: &'a Ruleset,
        flow: &'a Flow,
        mode: EvaluationMode,
        budget: &'a StepBudget,
    ) -> Result<Self, RulesetTooComplex> {
        let mut evaluation = Self {
            ruleset,
            flow,
            mode,
            budget,
            passing: vec![PacketGroup::new(PacketSet::from_ranges(&flow.ranges))],
            blocked_sets: Vec::new(),
        };
        for &phase in flow.phases() {
            evaluation.reset_packet_marks(phase);
            evaluation.run_phase(phase)?;
        }
        Ok(evaluation)
    }

    /// Resets the packets' marks for `phase`. Each phase is a new packet, so only the connection's state carries over.
    fn reset_packet_marks(&mut self, phase: FlowPhase) {
        let is_marked_by_kube_proxy = self.flow.is_after_dnat && phase == FlowPhase::FirstPacket;
        for PacketGroup { marks, .. } in &mut self.passing {
            marks.was_untracked |= marks.is_untracked;
            marks.is_untracked = false;
            marks.packet = Some(if is_marked_by_kube_proxy { MASQUERADE_MARK } else { 0 });
        }
    }

    fn run_phase(&mut self, phase: FlowPhase) -> Result<(), RulesetTooComplex> {
        let mut tracked_on_earlier_hook = false;
        for hook_point in self.flow.path(phase) {
            for chain in self.chains_at(hook_point, phase) {
                let matcher = Matcher {
                    flow: self.flow,
                    phase,
                    hook_point,
                    is_past_conntrack: tracked_on_earlier_hook || runs_after_conntrack(chain.base),
                    knows_interfaces: self.ruleset.tables[chain.table_index].family != "bridge",
                    assumes_static_sets: self.mode == EvaluationMode::FindBans,
                    budget: self.budget,
                };
                self.run_base_chain(&chain, matcher)?;
            }
            // Connection tracking runs on prerouting or output. Only the ingress hook comes before those.
            if hook_point.hook != Hook::Ingress {
                tracked_on_earlier_hook = true;
            }
        }
        Ok(())
    }

    fn run_base_chain(&mut self, chain: &AttachedChain<'_>, matcher: Matcher<'_>) -> Result<(), RulesetTooComplex> {
        let table = &self.ruleset.tables[chain.table_index];
        // The CNI adds its own accept rules to this chain, so the chain's policy will not drop the pods' traffic.
        let cni_will_accept = chain.base.hook == Hook::Forward
            && table.name == "filter"
            && self.flow.iptables_backend_of_cni == Some(table.backend);
        let policy_drops = chain.base.policy_drops && !cni_will_accept && self.mode == EvaluationMode::LikeKernel;

        // Untracked packets skip NAT chains.
        let (skipping, entering) = mem::take(&mut self.passing)
            .into_iter()
            .partition(|group| chain.base.is_nat && group.marks.is_untracked);
        let traversal = Traversal::new(
            table,
            chain.table_index,
            chain.chain_index,
            matcher,
            self.mode,
            &mut self.blocked_sets,
        );
        let mut accepted = traversal.run(entering, policy_drops)?;

        // Forget which firewalld zone the packets entered, and whether a rule of joinwright's accepted them. Both only
        // hold within one base chain.
        for group in &mut accepted {
            group.zone_chain = None;
            group.accepted_by_joinwright = false;
        }
        self.passing = skipping;
        merge_into(&mut self.passing, accepted, self.budget)
    }

    /// The base chains that a packet passes at `hook_point`, in the order in which the kernel runs them.
    fn chains_at(&self, hook_point: HookPoint<'_>, phase: FlowPhase) -> Vec<AttachedChain<'a>> {
        let mut chains = Vec::new();
        for (table_index, table) in self.ruleset.tables.iter().enumerate() {
            if !table.handles_family(self.flow.family) || self.flow.skips_table_or_chain(&table.name) {
                continue;
            }
            for (chain_index, chain) in table.chains.iter().enumerate() {
                if let Some(base) = &chain.base
                    && self.chain_runs(table, base, hook_point, phase)
                {
                    chains.push(AttachedChain {
                        table_index,
                        chain_index,
                        base,
                    });
                }
            }
        }

        // If two chains have the same priority, the one that was created later runs first.
        chains.sort_by_key(|chain| {
            let newest_first = Reverse((chain.table_index, chain.chain_index));
            (effective_priority(chain.base), chain.base.priority, newest_first)
        });
        chains
    }

    /// Whether the kernel runs the chain with the settings `base` for the packet of `phase` at `hook_point`.
    fn chain_runs(&self, table: &Table, base: &BaseChain, hook_point: HookPoint<'_>, phase: FlowPhase) -> bool {
        if base.hook != hook_point.hook {
            return false;
        }
        match base.hook {
            Hook::Ingress => is_attached_to(base, hook_point.in_interface),
            Hook::Egress => is_attached_to(base, hook_point.out_interface),
            // A bridge's forward hook only sees frames that go from one of its ports to another, and no flow does that.
            hook if table.family == "bridge" => hook != Hook::Forward && self.is_on_bridge(hook_point),
            _ if base.is_nat => {
                // NAT chains see only a connection's first packet. Over loopback, they see it only on its way out.
                let is_looped_back = self.flow.direction == Direction::Loopback && !hook_point.in_interface.is_empty();
                phase == FlowPhase::FirstPacket && !is_looped_back
            }
            _ => true,
        }
    }

    fn is_on_bridge(&self, hook_point: HookPoint<'_>) -> bool {
        let mut bridges = self.flow.bridges.iter();
        bridges.any(|bridge| bridge == hook_point.in_interface || bridge == hook_point.out_interface)
    }
}

/// Whether an ingress or egress chain is attached to `interface`.
fn is_attached_to(base: &BaseChain, interface: &str) -> bool {
    base.devices
        .iter()
        .any(|device| pattern::matches_pattern(device, interface))
}

/// The priority at which a chain really runs. The kernel runs all the NAT chains of a hook at one fixed priority.
fn effective_priority(base: &BaseChain) -> i64 {
    if !base.is_nat {
        return base.priority;
    }
    match base.hook {
        Hook::Prerouting | Hook::Output => DESTINATION_NAT_PRIORITY,
        _ => SOURCE_NAT_PRIORITY,
    }
}

/// Whether a chain runs after connection tracking, going by its hook and its priority.
fn runs_after_conntrack(base: &BaseChain) -> bool {
    match base.hook {
        Hook::Ingress => false,
        Hook::Prerouting | Hook::Output => effective_priority(base) > CONNTRACK_PRIORITY,
        _ => true,
    }
}
