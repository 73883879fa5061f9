//! Decides whose turn it is. It does no I/O.
//!
//! A control plane or an etcd host has its turn alone, and goes before the workers. Workers share theirs in batches.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::join;
use joinwright_model::names::Role;
use joinwright_model::plan::{ClusterNode, Plan};
use serde::{Deserialize, Serialize};

/// A turn that is not renewed for this long counts as interrupted.
pub const LEASE_SECONDS: i64 = 60;
/// A waiting control plane that has not asked again for this long no longer holds up the workers.
const WAITING_SECONDS: i64 = 30;
/// A time is written again only when it is this old, which saves most writes.
const REFRESH_SECONDS: i64 = 8;
const MAX_MESSAGE_CHARS: usize = 2000;
/// Waiting nodes pause for so long that the whole cluster sends about this many requests in a second.
const REQUESTS_PER_SECOND: usize = 50;

/// What a node asks for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TurnRequest {
    /// Changes nothing.
    Look,
    /// Asks for a turn.
    Take,
    /// Renews a turn that the node has.
    Renew,
    /// Gives up the turn, while the node has more to do.
    Pause,
    /// The node agrees with its bundle.
    Finish,
    /// A step has failed, with this message. It stops the rollout.
    Fail(String),
    /// A control plane is about to change kubeadm's ConfigMaps, from a bundle of this generation.
    ChangeClusterSettings(u64),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnReply {
    pub has_turn: bool,
    /// Whether another node is at work in its turn.
    pub is_other_node_at_work: bool,
    /// Why a turn was not granted.
    pub reason: String,
    /// Another node's failure, which has stopped the rollout.
    pub failure: Option<RolloutFailure>,
    /// The generation of the bundle from which kubeadm's ConfigMaps were last changed.
    pub settings_generation: u64,
    /// How long to pause before asking again.
    pub pause_seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutFailure {
    pub node: String,
    pub time: i64,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeHealth {
    InService,
    /// It is not Ready, or `converge` has cordoned it.
    OutOfService,
    Removed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Turn {
    is_worker: bool,
    renewed: i64,
}

/// What the Lease stores. Each time is in seconds since 1970, by the clock of a control plane.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    turns: BTreeMap<String, Turn>,
    /// When each waiting control plane or etcd host last asked for a turn.
    waiting: BTreeMap<String, i64>,
    /// The control planes that have not finished `converge` since kubeadm's ConfigMaps last changed.
    unfinished_control_planes: BTreeSet<String>,
    settings_generation: u64,
    /// At most one for each node, the earliest first.
    failures: Vec<RolloutFailure>,
}

impl Rollout {
    pub fn holders(&self) -> impl Iterator<Item = &String> {
        self.turns.keys()
    }

    /// Returns the nodes whose health [`Self::handle`] needs.
    pub fn nodes_to_look_at(&self, now: i64) -> BTreeSet<&String> {
        let expired = self.turns.iter().filter(|(_, turn)| turn.has_expired(now));
        let mut names: BTreeSet<_> = expired.map(|(name, _)| name).collect();
        names.extend(self.failures.iter().map(|failure| &failure.node));
        if self.turns.is_empty() {
            names.extend(&self.unfinished_control_planes);
        }
        names
    }

    pub fn handle(
        &mut self,
        plan: &Plan,
        pool_node_count: usize,
        caller: &ClusterNode,
        request: &TurnRequest,
        health: &BTreeMap<String, NodeHealth>,
        now: i64,
    ) -> TurnReply {
        let name = caller.name.as_str();
        let is_worker = caller.roles.is_worker_only();
        let mut reason = String::new();
        match request {
            TurnRequest::Look => {}
            TurnRequest::Take => {
                self.forget_absent_nodes(health, now);
                match self.reason_to_wait(plan, pool_node_count, caller, health, now) {
                    None => self.grant(name, is_worker, now),
                    Some(found) => reason = found,
                }
                if !reason.is_empty() && !is_worker && self.failures.is_empty() {
                    refresh(self.waiting.entry(name.to_owned()).or_insert(now), now);
                }
            }
            TurnRequest::Renew => {
                if let Some(turn) = self.turns.get_mut(name) {
                    refresh(&mut turn.renewed, now);
                }
            }
            TurnRequest::Pause => self.release(name),
            TurnRequest::Finish => {
                self.release(name);
                self.unfinished_control_planes.remove(name);
            }
            TurnRequest::Fail(message) => {
                self.release(name);
                self.failures.push(RolloutFailure {
                    node: name.to_owned(),
                    time: now,
                    message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
                });
            }
            TurnRequest::ChangeClusterSettings(generation) if !is_worker => {
                self.settings_generation = self.settings_generation.max(*generation);
                let control_planes = plan.control_planes().into_iter();
                self.unfinished_control_planes = control_planes.map(|node| node.name.to_string()).collect();
            }
            TurnRequest::ChangeClusterSettings(_) => {}
        }
        let is_at_work = |(holder, turn): (&String, &Turn)| holder != name && !turn.has_expired(now);
        TurnReply {
            has_turn: self.turns.contains_key(name),
            is_other_node_at_work: self.turns.iter().any(is_at_work),
            reason,
            failure: self.failure_that_stops(name, health).cloned(),
            settings_generation: self.settings_generation,
            pause_seconds: ((plan.peers.len() + pool_node_count) / REQUESTS_PER_SECOND) as u64,
        }
    }

    /// No failure stops a node that has failed itself, or two such nodes would wait for each other.
    fn failure_that_stops(&self, name: &str, health: &BTreeMap<String, NodeHealth>) -> Option<&RolloutFailure> {
        if self.failures.iter().any(|failure| failure.node == name) {
            return None;
        }
        let mut failures = self.failures.iter();
        failures.find(|failure| health.get(&failure.node) != Some(&NodeHealth::Removed))
    }

    /// An interrupted node keeps its turn, because its change may have broken it and must not reach the next node. Only
    /// a worker's Node can show that all is well.
    fn forget_absent_nodes(&mut self, health: &BTreeMap<String, NodeHealth>, now: i64) {
        let has = |name: &String, state| health.get(name) == Some(&state);
        self.turns.retain(|name, turn| {
            let may_pass_on = has(name, NodeHealth::Removed) || (turn.is_worker && has(name, NodeHealth::InService));
            !(turn.has_expired(now) && may_pass_on)
        });
        self.waiting.retain(|_, asked| now - *asked <= WAITING_SECONDS);
        self.unfinished_control_planes
            .retain(|name| !has(name, NodeHealth::Removed));
        self.failures.retain(|failure| !has(&failure.node, NodeHealth::Removed));
    }

    fn reason_to_wait(
        &self,
        plan: &Plan,
        pool_node_count: usize,
        caller: &ClusterNode,
        health: &BTreeMap<String, NodeHealth>,
        now: i64,
    ) -> Option<String> {
        let name = caller.name.as_str();
        if self.turns.contains_key(name) {
            return None;
        }
        if let Some(failure) = self.failure_that_stops(name, health) {
            return Some(format!("a step has failed on {}", failure.node));
        }

        let is_worker = caller.roles.is_worker_only();
        // One worker is left to take the others' pods.
        let workers = plan.peers.iter().chain([&plan.node]);
        let listed_workers = workers.filter(|node| node.roles.has(Role::Worker)).count();
        let spare_workers = (listed_workers + pool_node_count).saturating_sub(1);
        let batch_size = usize::from(plan.converge.worker_batch_size.unwrap_or(1)).min(spare_workers);
        let fits_in_batch =
            is_worker && self.turns.len() < batch_size && self.turns.values().all(|turn| turn.is_worker);
        if !self.turns.is_empty() && !fits_in_batch {
            return Some(match self.turns.iter().find(|(_, turn)| turn.has_expired(now)) {
                Some((holder, _)) => {
                    format!(
                        "{holder} was interrupted in its turn. Run `converge` there again. To go on without it, delete the \
                     Lease kube-system/joinwright-converge"
                    )
                }
                None => format!("it is the turn of {}", join(self.turns.keys(), ", ")),
            });
        }
        // The others wait for the node that has failed, so it must not wait for them.
        if !is_worker || !self.failures.is_empty() {
            return None;
        }
        if !self.waiting.is_empty() {
            return Some(format!("workers go after {}", join(self.waiting.keys(), ", ")));
        }
        let unfinished = self.unfinished_control_planes.iter();
        let live = join(
            unfinished.filter(|name| health.get(*name) == Some(&NodeHealth::InService)),
            ", ",
        );
        (!live.is_empty()).then(|| format!("the control planes go first, and `converge` has not finished on {live}"))
    }

    fn grant(&mut self, name: &str, is_worker: bool, now: i64) {
        let turn = self.turns.entry(name.to_owned());
        refresh(
            &mut turn
                .or_insert(Turn {
                    is_worker,
                    renewed: now,
                })
                .renewed,
            now,
        );
        self.waiting.remove(name);
        self.failures.retain(|failure| failure.node != name);
    }

    fn release(&mut self, name: &str) {
        self.turns.remove(name);
        self.waiting.remove(name);
        self.failures.retain(|failure| failure.node != name);
    }
}

impl Turn {
    fn has_expired(&self, now: i64) -> bool {
        now - self.renewed > LEASE_SECONDS
    }
}

fn refresh(time: &mut i64, now: i64) {
    if (now - *time).abs() >= REFRESH_SECONDS {
        *time = now;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::TurnRequest::{ChangeClusterSettings, Fail, Finish, Pause, Renew, Take};
    use super::*;
    use crate::checks::fixture::first_control_plane;

    /// The nodes cp1, cp2 and w1 to w3, with batches of two workers.
    struct Cluster {
        plan: Plan,
        rollout: Rollout,
        health: BTreeMap<String, NodeHealth>,
        now: i64,
    }

    const NAMES: [&str; 5] = ["cp1", "cp2", "w1", "w2", "w3"];

    impl Cluster {
        fn new() -> Self {
            let mut plan = first_control_plane().require_plan().unwrap().clone();
            for name in ["w2", "w3"] {
                let node = json!({"name": name, "addresses": ["192.0.2.99"], "roles": ["worker"]});
                plan.peers.push(serde_json::from_value(node).unwrap());
            }
            plan.converge.worker_batch_size = Some(2);
            Self {
                plan,
                rollout: Rollout::default(),
                health: NAMES.map(|name| (name.to_owned(), NodeHealth::InService)).into(),
                now: 0,
            }
        }

        fn ask(&mut self, name: &str, request: TurnRequest) -> TurnReply {
            let mut health = self.health.clone();
            let needed = self.rollout.nodes_to_look_at(self.now);
            health.retain(|name, _| needed.contains(name));
            let caller = self.plan.find_node(name).unwrap();
            self.rollout.handle(&self.plan, 0, caller, &request, &health, self.now)
        }

        fn takes(&mut self, name: &str) -> bool {
            self.ask(name, Take).has_turn
        }
    }

    #[test]
    fn workers_wait_for_every_live_control_plane_and_then_go_in_batches() {
        let mut cluster = Cluster::new();
        assert!(cluster.takes("cp1"));
        cluster.ask("cp1", ChangeClusterSettings(2));
        cluster.ask("cp1", Finish);
        assert!(cluster.ask("w1", Take).reason.ends_with("has not finished on cp2"));

        cluster.health.insert("cp2".into(), NodeHealth::OutOfService);
        assert_eq!(
            ["w1", "w2", "w3", "cp2"].map(|name| cluster.takes(name)),
            [true, true, false, false]
        );
        cluster.ask("w1", Finish);
        assert_eq!(cluster.ask("w3", Take).reason, "workers go after cp2");
    }

    #[test]
    fn a_failure_stops_the_others_until_its_node_runs_again_or_is_removed() {
        let mut cluster = Cluster::new();
        assert!(cluster.takes("w1"));
        cluster.ask("w1", Fail("bad flag".into()));
        let reply = cluster.ask("cp1", Take);
        assert!(!reply.has_turn && reply.failure.unwrap().message == "bad flag");
        assert!(cluster.takes("w1"));

        cluster.ask("w1", Fail("again".into()));
        assert!(!cluster.takes("cp1"));
        cluster.health.insert("w1".into(), NodeHealth::Removed);
        assert!(cluster.takes("cp1"));
    }

    #[test]
    fn each_failure_of_a_batch_counts() {
        let mut cluster = Cluster::new();
        for name in ["w1", "w2"] {
            cluster.ask(name, Fail("bad flag".into()));
        }
        assert!(cluster.takes("w1"));
        cluster.ask("w1", Finish);
        assert_eq!(cluster.ask("w3", Take).failure.unwrap().node, "w2");
    }

    #[test]
    fn a_batch_leaves_one_worker() {
        let mut cluster = Cluster::new();
        cluster.plan.converge.worker_batch_size = Some(100);
        assert_eq!(["w1", "w2", "w3"].map(|name| cluster.takes(name)), [true, true, false]);
    }

    #[test]
    fn an_interrupted_turn_passes_on_only_from_a_worker_in_service_or_a_removed_node() {
        for (holder, holds_in, passes_on_in) in [
            ("w1", NodeHealth::OutOfService, NodeHealth::InService),
            ("cp1", NodeHealth::InService, NodeHealth::Removed),
        ] {
            let mut cluster = Cluster::new();
            assert!(cluster.takes(holder));
            cluster.now = LEASE_SECONDS;
            cluster.ask(holder, Renew);
            cluster.now += LEASE_SECONDS;
            assert!(cluster.ask("cp2", Take).is_other_node_at_work);

            cluster.now += 1;
            cluster.health.insert(holder.into(), holds_in);
            assert!(cluster.ask("cp2", Take).reason.contains("was interrupted"));
            cluster.health.insert(holder.into(), passes_on_in);
            assert!(cluster.takes("cp2"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_control_plane_has_its_turn_alone_and_no_batch_is_too_large(
            steps in prop::collection::vec((0..NAMES.len(), 0..8_usize, 0..40_i64), 0..60),
        ) {
            let mut cluster = Cluster::new();
            for (node, request, seconds) in steps {
                cluster.now += seconds;
                let requests = [Take, Take, Take, Renew, Pause, Finish, Fail("x".into()), ChangeClusterSettings(1)];
                cluster.ask(NAMES[node], requests[request].clone());
                let holders: Vec<_> = cluster.rollout.holders().collect();
                let limit = if holders.iter().any(|name| name.starts_with("cp")) { 1 } else { 2 };
                prop_assert!(holders.len() <= limit, "{holders:?}");
            }
        }
    }
}
