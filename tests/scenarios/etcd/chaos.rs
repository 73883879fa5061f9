//! Tests that two simultaneous membership changes, amid random faults, lose no live member, quorum or write.
//!
//! Each random seed gives one scenario on an etcd cluster of five. The scenario shuffles the hosts, and a host's
//! position in that order decides what happens to it:
//!
//! - The host at position 0 may lose its data.
//! - The hosts at positions 1 and 2 may suffer a fault.
//! - The hosts at positions 3 and 4 run the agent's `etcd repair` or `etcd remove`, both at the same time.

use std::ops::Range;
use std::time::Duration;

use joinwright_tests::{CommandOutput, EtcdWriter, Host, Lab, in_parallel};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::setup::*;

/// The position of the first of the two hosts that run a command.
const FIRST_COMMAND_HOST: usize = 3;

/// How many of the five members may be down while the rest keep a quorum.
const MAX_MEMBERS_DOWN: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    Kill,
    Pause,
    /// The host drops the packets of all other members.
    Isolate,
    /// The host drops only the packets of the first host that runs a command.
    OneLinkDown,
    PowerOff,
    Reboot,
}

impl Fault {
    /// Causes the fault on `host`. `hosts` are all five, in the scenario's order.
    fn inject(self, host: &Host<'_>, hosts: &[&Host<'_>]) {
        match self {
            Self::Kill => {
                host.sh("systemctl kill -s KILL etcd; systemctl stop etcd");
            }
            Self::Pause => {
                host.sh("systemctl kill -s STOP etcd");
            }
            Self::Isolate => {
                for other in hosts.iter().filter(|other| other.name != host.name) {
                    drop_packets_from(host, other);
                }
            }
            Self::OneLinkDown => drop_packets_from(host, hosts[FIRST_COMMAND_HOST]),
            Self::PowerOff => host.cut_power(),
            Self::Reboot => host.reboot(),
        }
    }

    /// Ends the fault, except that it does not start an etcd that was killed.
    fn undo(self, host: &Host<'_>) {
        match self {
            Self::Kill | Self::Reboot => {}
            Self::Pause => {
                host.sh("systemctl kill -s CONT etcd");
            }
            Self::Isolate | Self::OneLinkDown => unblock_input(host),
            Self::PowerOff => host.reboot(),
        }
    }

    /// Whether the member stays out of the quorum until the fault is undone.
    fn keeps_member_down(self) -> bool {
        !matches!(self, Self::OneLinkDown | Self::Reboot)
    }
}

/// What happens in one round of the test.
#[derive(Debug, Clone)]
struct Scenario {
    /// For each position, the index of the host that takes it.
    order: Vec<usize>,
    /// Whether the host at position 0 loses its data.
    loses_data: bool,
    /// The faults of the hosts at positions 1 and 2, each with its delay in milliseconds.
    faults: Vec<(Fault, u64)>,
    /// The positions of the members that the two commands remove by name. If `None`, both commands are `etcd repair`.
    removals: Option<[usize; 2]>,
}

impl Scenario {
    fn from_seed(seed: u64) -> Self {
        use Fault::*;
        let fault = prop::sample::select(&[Kill, Pause, Isolate, OneLinkDown, PowerOff, Reboot][..]);
        let delay_ms = prop_oneof![Just(0), 0..9000u64];

        let order = Just((0..5).collect::<Vec<_>>()).prop_shuffle();
        let loses_data = prop::bool::weighted(0.7);
        let faults = prop::collection::vec((fault, delay_ms), 1..=2);
        let removals = prop::option::weighted(0.25, [0..5usize, 0..5]);
        let strategy = (order, loses_data, faults, removals).prop_map(|(order, loses_data, faults, removals)| Self {
            order,
            loses_data,
            faults,
            removals,
        });

        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(seed),
            ..Config::default()
        });
        strategy.new_tree(&mut runner).unwrap().current()
    }

    /// Injects the faults, runs the two commands at once, and returns what each did.
    fn run_commands_amid_faults(&self, hosts: &[&Host<'_>]) -> Vec<CommandOutput> {
        std::thread::scope(|scope| {
            for (&(fault, delay_ms), host) in self.faults.iter().zip(&hosts[1..]) {
                // A removal by name starts only once every fault is in place.
                if self.removals.is_some() || delay_ms == 0 {
                    fault.inject(host, hosts);
                } else {
                    scope.spawn(move || {
                        std::thread::sleep(Duration::from_millis(delay_ms));
                        fault.inject(host, hosts);
                    });
                }
            }

            in_parallel(&[0, 1], |&index| {
                let command = match self.removals {
                    Some(targets) => format!("remove {}", hosts[targets[index]].name),
                    None => "repair".to_owned(),
                };
                hosts[FIRST_COMMAND_HOST + index].agent(&format!("etcd {command} --yes -o json"))
            })
        })
    }

    /// Undoes every fault, and starts etcd on every host except the one at position 0.
    fn undo_faults(&self, hosts: &[&Host<'_>]) {
        for ((fault, _), host) in self.faults.iter().zip(&hosts[1..]) {
            fault.undo(host);
        }
        for host in &hosts[1..] {
            host.sh("systemctl start --no-block etcd");
        }
    }

    /// Whether the faults and the data loss alone leave a quorum.
    fn leaves_quorum(&self) -> bool {
        let down = self.faults.iter().filter(|(fault, _)| fault.keeps_member_down());
        down.count() + usize::from(self.loses_data) <= MAX_MEMBERS_DOWN
    }

    /// Returns the positions of the members that the commands are allowed to remove.
    fn removable_positions(&self) -> Vec<usize> {
        match self.removals {
            Some(targets) => targets.to_vec(),
            None if self.loses_data => vec![0],
            None => Vec::new(),
        }
    }
}

/// Runs one seed's scenario, brings the cluster back to five members, and returns how many members were removed.
fn run_scenario(seed: u64, all_hosts: &[Host<'_>; 5], writer: &EtcdWriter<'_>) -> usize {
    let scenario = Scenario::from_seed(seed);
    let hosts: Vec<_> = scenario.order.iter().map(|&index| &all_hosts[index]).collect();
    let members_before = list_members(&all_hosts[0]);
    if scenario.loses_data {
        hosts[0].sh(&format!("systemctl disable --now etcd; rm -r {DATA_DIR}/*"));
    }

    // A command may succeed or refuse (exit codes 0 to 3), but it must not crash.
    let outcomes = scenario.run_commands_amid_faults(&hosts);
    let log = format!("seed {seed}: {scenario:?}\n{}", joinwright_model::join(&outcomes, "\n"));
    eprintln!("{log}");
    assert!(outcomes.iter().all(|ran| matches!(ran.code, Some(0..=3))), "{log}");

    // Every fault is still in place. If the faults alone leave a quorum, the commands must not have destroyed it.
    if scenario.leaves_quorum() {
        writer.wait_for_write();
    }
    scenario.undo_faults(&hosts);
    writer.wait_for_write();

    // Ask a member that cannot have been removed which members are left.
    let removable = scenario.removable_positions();
    let survivor = (1..5).find(|position| !removable.contains(position)).unwrap();
    let members_after = list_members(hosts[survivor]);
    let removed: Vec<_> = members_before
        .iter()
        .filter(|member| !members_after.contains(member))
        .collect();
    for member in &removed {
        let is_removable = removable.iter().any(|&position| hosts[position].name == member.name);
        assert!(is_removable, "{removed:?} after {log}");
    }

    // A member that was removed while it was cut off stops only once it hears of that. Until then it may not rejoin.
    for host in &hosts {
        if removed.iter().any(|member| member.name == host.name) {
            host.wait_until("! systemctl is-active etcd");
        }
    }

    // Restore all five members. The host at position 0, which may have no data, joins first, because an older etcd
    // adds no member while a voter is down.
    for host in &hosts {
        host.agent("etcd join --repair").exits(0);
    }
    assert_eq!(member_names(&all_hosts[0]), "e1 e2 e3 e4 e5");
    removed.len()
}

/// Runs the scenarios of these seeds one after another on one cluster, while a client keeps writing.
fn assert_cluster_survives(release: &str, seeds: Range<u64>) {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(5));
    let hosts = start_cluster::<5>(&lab, release);
    for host in &hosts {
        host.start_service();
    }
    let client = install_client(&lab);
    let writer = EtcdWriter::start(&client, &ALL_MEMBERS);

    let removed_count: usize = seeds.clone().map(|seed| run_scenario(seed, &hosts, &writer)).sum();

    let writes = writer.assert_nothing_is_lost();
    eprintln!("etcd {release}, seeds {seeds:?}: {removed_count} members removed, {writes} writes acknowledged");
    assert!(removed_count > 0, "no member was removed, so these seeds prove nothing");
}

#[test]
fn no_live_member_and_no_quorum_is_lost() {
    assert_cluster_survives(CURRENT_ETCD, 0..3);
}

#[cfg(feature = "full")]
#[test]
fn many_more_seeds_on_the_current_etcd() {
    in_parallel(&[3..20, 20..38], |seeds| {
        assert_cluster_survives(CURRENT_ETCD, seeds.clone())
    });
}

#[cfg(feature = "full")]
#[test]
fn many_more_seeds_on_etcd_3_4() {
    in_parallel(&[38..49, 49..60], |seeds| {
        assert_cluster_survives(ETCD_3_4, seeds.clone())
    });
}
