//! Two changes of membership at once, among seeded faults.

use std::time::Duration;

use joinwright_tests::{Host, Lab, Writer};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    Kill,
    Pause,
    /// From the other members.
    Isolate,
    /// From the first asker only.
    Hide,
    PowerOff,
    Reboot,
}

#[derive(Debug, Clone)]
struct Run {
    /// The first may lose its data, the faults strike those after it, and the last two ask.
    order: Vec<usize>,
    loses_data: bool,
    /// Each with its delay in milliseconds. Before an explicit removal they are all in place.
    faults: Vec<(Fault, u64)>,
    /// The members that the askers remove on purpose; else both repair.
    removes: Option<[usize; 2]>,
}

fn run_of(seed: u64) -> Run {
    use Fault::*;
    let fault = (
        prop::sample::select(&[Kill, Pause, Isolate, Hide, PowerOff, Reboot][..]),
        prop_oneof![Just(0), 0..9000u64],
    );
    let strategy = (
        Just((0..5).collect::<Vec<_>>()).prop_shuffle(),
        prop::bool::weighted(0.7),
        prop::collection::vec(fault, 1..=2),
        prop::option::weighted(0.25, [0..5usize, 0..5]),
    );
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        ..Config::default()
    });
    let (order, loses_data, faults, removes) = strategy.new_tree(&mut runner).unwrap().current();
    Run {
        order,
        loses_data,
        faults,
        removes,
    }
}

fn strike(fault: Fault, host: &Host<'_>, hosts: &[&Host<'_>]) {
    match fault {
        Fault::Kill => drop(host.sh("systemctl kill -s KILL etcd; systemctl stop etcd")),
        Fault::Pause => drop(host.sh("systemctl kill -s STOP etcd")),
        Fault::Isolate => hosts
            .iter()
            .filter(|other| other.name != host.name)
            .for_each(|other| cut(host, other)),
        Fault::Hide => cut(host, hosts[3]),
        Fault::PowerOff => host.cut_power(),
        Fault::Reboot => host.reboot(),
    }
}

fn heal(fault: Fault, host: &Host<'_>) {
    match fault {
        Fault::Kill | Fault::Reboot => {}
        Fault::Pause => drop(host.sh("systemctl kill -s CONT etcd")),
        Fault::Isolate | Fault::Hide => mend(host),
        Fault::PowerOff => host.reboot(),
    }
}

/// Returns how many members were removed.
fn play(seed: u64, all: &[Host<'_>; 5], writer: &Writer<'_>) -> usize {
    let run = run_of(seed);
    let (hosts, before): (Vec<_>, _) = (run.order.iter().map(|index| &all[*index]).collect(), members(&all[0]));
    if run.loses_data {
        hosts[0].sh(&format!("systemctl disable --now etcd; rm -r {DATA}/*"));
    }
    let faults: Vec<_> = run.faults.iter().zip(&hosts[1..]).collect();
    let outcomes = std::thread::scope(|scope| {
        for ((fault, delay), host) in &faults {
            if run.removes.is_some() || *delay == 0 {
                strike(*fault, host, &hosts);
            } else {
                scope.spawn(|| {
                    std::thread::sleep(Duration::from_millis(*delay));
                    strike(*fault, host, &hosts);
                });
            }
        }
        at_once(&[0, 1], |asker| {
            let command = run.removes.map_or("repair".to_owned(), |targets| {
                format!("remove {}", hosts[targets[*asker]].name)
            });
            hosts[3 + asker].agent(&format!("etcd {command} --yes -o json"))
        })
    });
    let story = format!("seed {seed}: {run:?}\n{}", joinwright_model::join(&outcomes, "\n"));
    eprintln!("{story}");
    assert!(outcomes.iter().all(|ran| matches!(ran.code, Some(0..=3))), "{story}");

    // With every fault still in place: if the faults alone have left a quorum, it must be there now.
    let down = run
        .faults
        .iter()
        .filter(|(fault, _)| ![Fault::Hide, Fault::Reboot].contains(fault))
        .count();
    if down + usize::from(run.loses_data) <= 2 {
        writer.goes_on();
    }
    faults.iter().for_each(|((fault, _), host)| heal(*fault, host));
    hosts[1..]
        .iter()
        .for_each(|host| drop(host.sh("systemctl start --no-block etcd")));
    writer.goes_on();

    let may_go: Vec<_> = run
        .removes
        .map_or(Vec::from_iter(run.loses_data.then_some(0)), Vec::from);
    let stayer = (1..5).find(|index| !may_go.contains(index)).unwrap();
    let after = members(hosts[stayer]);
    let removed: Vec<_> = before.iter().filter(|member| !after.contains(member)).collect();
    assert!(
        removed
            .iter()
            .all(|(name, _)| may_go.iter().any(|index| hosts[*index].name == *name)),
        "{removed:?} after {story}"
    );
    // The one without data goes first, since an older etcd takes no member while a voter is down.
    for host in &hosts {
        host.agent("etcd join --repair").exits(0);
    }
    assert_eq!(names(&all[0]), "e1 e2 e3 e4 e5");
    removed.len()
}

fn survives(release: &str, seeds: std::ops::Range<u64>) {
    let lab = Lab::rendering(&file(5));
    let hosts = founded::<5>(&lab, release);
    hosts.iter().for_each(Host::serve);
    let client = client(&lab);
    let writer = Writer::start(&client, &ALL);
    let removed: usize = seeds.clone().map(|seed| play(seed, &hosts, &writer)).sum();
    let writes = writer.assert_nothing_is_lost();
    eprintln!("etcd {release}, seeds {seeds:?}: {removed} members removed, {writes} writes acknowledged");
    assert!(removed > 0, "refusing everything would pass too");
}

#[test]
fn no_live_member_and_no_quorum_is_lost() {
    survives("current", 0..3);
}

#[cfg(feature = "full")]
#[test]
fn many_more_seeds_on_the_current_etcd() {
    at_once(&[3..20, 20..38], |seeds| survives("current", seeds.clone()));
}

#[cfg(feature = "full")]
#[test]
fn many_more_seeds_on_etcd_3_4() {
    at_once(&[38..49, 49..60], |seeds| survives("3.4", seeds.clone()));
}
