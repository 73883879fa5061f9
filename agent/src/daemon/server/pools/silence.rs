//! Decides which of the pools' silent nodes to remove. It does no I/O.
//!
//! A node is *silent* while its kubelet does not renew its lease, and its agent does not check in. That time is measured
//! on this host's monotonic clock, and only while its API server answers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use joinwright_model::plan::Plan;
use joinwright_model::pool::{Pool, are_too_many_silent};

use super::listing::{RecordVersion, Sighting};
use crate::daemon::server::short_hash::ShortHash;

/// A host that is enrolled and has no Node loses its place in the pool after this much silence, at the latest.
const MAX_SILENCE_WITHOUT_NODE: Duration = Duration::from_secs(600);
/// The shortest time between two Nodes that one control plane deletes.
const MIN_REMOVAL_INTERVAL: Duration = Duration::from_secs(60);
/// How many hosts without a Node lose their place at once, so that a round stays short.
const MAX_REMOVALS_WITHOUT_NODE: usize = 50;

/// When a node was last known to be running.
struct LastSigns {
    renew_time: ShortHash,
    renewal_seen_at: Instant,
    record: Option<RecordVersion>,
    /// The latest of `renewal_seen_at`, the agent's last check-in, and the host's last enrolment.
    heard_at: Instant,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// The nodes to remove now. At most one of them has a Node.
    pub remove: Vec<String>,
    /// Why a node that is due is kept.
    pub reason_to_wait: Option<String>,
}

/// How many Nodes there are, and how many have missed a renewal of their lease.
#[derive(Default, Clone, Copy)]
struct NodeCounts {
    all: usize,
    silent: usize,
}

impl NodeCounts {
    fn add(&mut self, is_silent: bool) {
        self.all += 1;
        self.silent += usize::from(is_silent);
    }
}

#[derive(Default)]
pub struct SilenceTracker {
    /// By the node's name.
    last_signs: BTreeMap<ShortHash, LastSigns>,
    last_removal_at: Option<Instant>,
    last_decision_at: Option<Instant>,
    is_paused: bool,
}

impl SilenceTracker {
    /// Leaves the time from the last decision to the next uncounted. Call it when the API server does not answer, because
    /// no kubelet can renew its lease then.
    pub fn pause(&mut self) {
        self.is_paused = true;
    }

    /// Records the sightings of all the pools' nodes, and decides what to remove.
    pub fn decide(&mut self, plan: &Plan, sightings: &[Sighting], now: Instant) -> Decision {
        self.record(sightings, now);

        let mut counts_by_pool = BTreeMap::<_, NodeCounts>::new();
        let mut total = NodeCounts::default();
        let mut due_nodes = Vec::new();
        let mut decision = Decision::default();
        for sighting in sightings {
            let Some(pool) = plan.pool_of(&sighting.name) else {
                continue;
            };
            let signs = &self.last_signs[&ShortHash::of(&sighting.name)];
            let is_due = allowed_silence(pool, sighting).is_some_and(|allowed| now - signs.heard_at >= allowed);
            if !sighting.has_node {
                if is_due && decision.remove.len() < MAX_REMOVALS_WITHOUT_NODE {
                    decision.remove.push(sighting.name.clone());
                }
                continue;
            }

            // One missed renewal counts, because the nodes behind a partition do not all become due at the same time.
            let is_silent = now - signs.renewal_seen_at > sighting.max_renewal_interval;
            counts_by_pool.entry(&pool.identity.name).or_default().add(is_silent);
            total.add(is_silent);
            if is_due && !sighting.is_ready {
                due_nodes.push((signs.heard_at, &sighting.name, &pool.identity.name));
            }
        }

        // The node that has been silent for longest comes first.
        due_nodes.sort();
        let may_remove_now = self
            .last_removal_at
            .is_none_or(|time| now - time >= MIN_REMOVAL_INTERVAL);
        for (_, name, pool) in due_nodes {
            let groups = [
                (counts_by_pool[pool], format!("the pool {pool}")),
                (total, "all pools".to_owned()),
            ];
            let too_silent = groups
                .iter()
                .find(|(counts, _)| are_too_many_silent(counts.silent, counts.all));
            if let Some((counts, group)) = too_silent {
                decision.reason_to_wait = Some(format!(
                    "{} of the {} Nodes of {group} are silent",
                    counts.silent, counts.all
                ));
            } else if may_remove_now {
                self.last_removal_at = Some(now);
                decision.remove.push(name.clone());
                break;
            }
        }
        decision
    }

    fn record(&mut self, sightings: &[Sighting], now: Instant) {
        let mut earlier = std::mem::take(&mut self.last_signs);
        if let Some(last_decision_at) = self.last_decision_at.replace(now)
            && self.is_paused
        {
            for signs in earlier.values_mut() {
                signs.renewal_seen_at += now - last_decision_at;
                signs.heard_at += now - last_decision_at;
            }
            // The kubelets get time to show themselves before any Node is removed.
            self.last_removal_at = Some(now);
        }
        self.is_paused = false;

        for sighting in sightings {
            let name = ShortHash::of(&sighting.name);
            let mut signs = match earlier.remove(&name) {
                Some(signs) if signs.renew_time == sighting.renew_time => signs,
                _ => LastSigns {
                    renew_time: sighting.renew_time,
                    renewal_seen_at: now,
                    record: None,
                    heard_at: now,
                },
            };
            if sighting.record.is_some() && signs.record != sighting.record {
                signs.record = sighting.record;
                signs.heard_at = now;
            }
            if let Some(check_in_at) = sighting.last_check_in_at {
                signs.heard_at = signs.heard_at.max(check_in_at);
            }
            self.last_signs.insert(name, signs);
        }
    }
}

/// Returns how long the node may be silent, or `None` if it is never removed.
fn allowed_silence(pool: &Pool, sighting: &Sighting) -> Option<Duration> {
    let configured = pool.remove_silent_after_seconds.map(Duration::from_secs);
    if sighting.has_node {
        return configured;
    }
    Some(configured.unwrap_or(Duration::MAX).min(MAX_SILENCE_WITHOUT_NODE))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::control_plane_with_pool;

    const STEP_SECONDS: u64 = 20;

    /// A pool whose nodes may be silent for 120 s, and a control plane that looks at it every 20 s.
    struct Simulation {
        plan: Plan,
        tracker: SilenceTracker,
        start: Instant,
        second: u64,
        nodes: Vec<Sighting>,
        reason_to_wait: Option<String>,
    }

    impl Simulation {
        fn new(names: impl IntoIterator<Item = String>) -> Self {
            let sighting = |name| Sighting {
                record: record(1),
                has_node: true,
                max_renewal_interval: Duration::from_secs(15),
                ..Sighting::new(name)
            };
            Self {
                plan: control_plane_with_pool().require_plan().unwrap().clone(),
                tracker: SilenceTracker::default(),
                start: Instant::now(),
                second: 0,
                nodes: names.into_iter().map(sighting).collect(),
                reason_to_wait: None,
            }
        }

        fn with_nodes(count: usize) -> Self {
            Self::new((0..count).map(name))
        }

        /// Runs for `seconds`, in which `is_alive` says whose kubelet runs. Returns each removal, with its time.
        fn run(&mut self, seconds: u64, is_alive: impl Fn(&str) -> bool) -> Vec<(u64, String)> {
            let mut removals = Vec::new();
            for _ in 0..seconds / STEP_SECONDS {
                for node in self.nodes.iter_mut().filter(|node| is_alive(&node.name)) {
                    node.renew_time = ShortHash::of(self.second);
                }
                let now = self.start + Duration::from_secs(self.second);
                let decision = self.tracker.decide(&self.plan, &self.nodes, now);
                self.nodes.retain(|node| !decision.remove.contains(&node.name));
                removals.extend(decision.remove.into_iter().map(|name| (self.second, name)));
                self.reason_to_wait = decision.reason_to_wait;
                self.second += STEP_SECONDS;
            }
            removals
        }
    }

    fn record(version: u8) -> Option<RecordVersion> {
        Some(RecordVersion {
            address: [192, 0, 2, 1].into(),
            resource_version: ShortHash::of(version),
        })
    }

    fn name(number: usize) -> String {
        format!("web-{number:012}")
    }

    #[test]
    fn a_few_dead_nodes_are_removed_one_minute_apart() {
        let removals = Simulation::with_nodes(15).run(1000, |node| *node >= *name(3));
        assert_eq!(removals, [(120, name(0)), (180, name(1)), (240, name(2))]);
    }

    #[test]
    fn nothing_is_removed_during_a_partition_and_only_the_dead_node_after_it() {
        for (node_count, cut_off) in [(2, 2), (3, 2), (10, 3), (100, 21), (100, 100)] {
            let mut pool = Simulation::with_nodes(node_count);
            // The first node has died earlier, and becomes due while the others have been cut off only briefly.
            assert_eq!(pool.run(100, |node| node != name(0)), []);
            assert_eq!(pool.run(2000, |node| *node >= *name(cut_off)), []);
            let reason = format!("{cut_off} of the {node_count} Nodes of the pool web are silent");
            assert_eq!(pool.reason_to_wait, Some(reason));
            assert_eq!(pool.run(200, |node| node != name(0)), [(2100, name(0))]);
        }
    }

    #[test]
    fn small_pools_that_fall_silent_together_are_kept() {
        let mut pools = Simulation::new([name(0), "db-000000000000".to_owned()]);
        let mut second_pool = pools.plan.pools[0].clone();
        second_pool.identity.name = "db".parse().unwrap();
        pools.plan.pools.push(second_pool);
        assert_eq!(pools.run(1000, |_| false), []);
        assert_eq!(
            pools.reason_to_wait.unwrap(),
            "2 of the 2 Nodes of all pools are silent"
        );
    }

    #[test]
    fn listed_nodes_and_unknown_nodes_are_never_removed() {
        for node in ["w1", "other", "db-000000000000"] {
            assert_eq!(Simulation::new([node.to_owned()]).run(1000, |_| false), []);
        }
    }

    #[test]
    fn an_outage_of_the_api_server_does_not_count_and_a_check_in_ends_the_silence() {
        let mut pool = Simulation::with_nodes(1);
        assert_eq!(pool.run(100, |_| false), []);
        pool.tracker.pause();
        pool.second = 5000;
        // 40 s were left, but the kubelets get a minute.
        assert_eq!(pool.run(1000, |_| false), [(5060, name(0))]);

        let mut pool = Simulation::with_nodes(1);
        assert_eq!(pool.run(100, |_| false), []);
        pool.nodes[0].last_check_in_at = Some(pool.start + Duration::from_secs(100));
        assert_eq!(pool.run(1000, |_| false), [(220, name(0))]);
    }

    #[test]
    fn hosts_without_a_node_are_removed_in_batches_and_enrolling_again_ends_the_silence() {
        let mut pool = Simulation::with_nodes(61);
        pool.nodes.iter_mut().for_each(|node| node.has_node = false);
        assert_eq!(pool.run(100, |_| false), []);
        pool.nodes[0].record = record(2);

        let removals = pool.run(1000, |_| false);
        let count_at = |second| removals.iter().filter(|(time, _)| *time == second).count();
        assert_eq!([count_at(120), count_at(140)], [50, 10]);
        assert_eq!(removals.last(), Some(&(220, name(0))));
    }

    #[test]
    fn a_pool_that_keeps_its_silent_nodes_still_frees_the_places_of_hosts_without_a_node() {
        let mut pool = Simulation::with_nodes(3);
        pool.plan.pools[0].remove_silent_after_seconds = None;
        pool.nodes[1].has_node = false;
        pool.nodes[2].has_node = false;
        assert_eq!(pool.run(2000, |_| false), [(600, name(1)), (600, name(2))]);
    }
}
