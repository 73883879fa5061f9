//! Our verdicts against what the kernel does with real packets, on generated rulesets. It needs root and the lab.

mod generate;
mod network;

use std::collections::BTreeMap;

use joinwright_model::net::HasFamily;

use generate::{Dice, PORTS};
use joinwright_agent::test_support::{
    self, Budget, Direction, Flow, PacketSet, Ranges, Region, Ruleset, Stop, TCP, UDP,
};
use network::{End, Network};

const RULESETS: u64 = if cfg!(feature = "full") { 5000 } else { 150 };
const THREADS: u64 = 2;

/// Whole subnets and all ports are judged at once, and the one packet is looked up. `None` is unknown.
fn gets_through(rules: &Ruleset, way: Direction, [from, to]: [End; 2], port: u16, is_tcp: bool) -> Option<bool> {
    let number = |end: End| test_support::number(end.address());
    let around = |end: End| {
        if end.host == 1 {
            Ranges::one(number(end))
        } else {
            Ranges::between(number(End { host: 2, ..end }), number(end) + 200)
        }
    };
    let flow = Flow {
        way,
        family: from.address().family(),
        protocol: if is_tcp { TCP } else { UDP },
        region: Region([around(from), around(to), Ranges::between(1, 65535)]),
        client_interface: from.interface(),
        server_interface: to.interface(),
        bridges: Vec::new(),
        is_translated: false,
        cni_backend: None,
        ignores: &[],
    };
    let budget = &Budget::default();
    let outcome = rules.judge(&flow, budget).unwrap();
    let packet = PacketSet::of(&Region([number(from), number(to), port.into()].map(Ranges::one)));
    // The rule that would be named must be found too.
    let ends_it = |stop: &Stop| !stop.by_rule(&packet, budget).unwrap().is_empty();
    let is_blocked = outcome.blocked.iter().any(ends_it);
    let is_unsure = outcome.unsure.iter().any(ends_it);
    let may_pass = outcome.passing.overlaps(&packet, budget).unwrap();
    assert!(is_unsure || is_blocked != may_pass, "{outcome:?}");
    (!is_unsure).then_some(may_pass)
}

/// Our verdicts for one seed, each of which the kernel has confirmed.
fn trial(seed: u64) -> Vec<Option<bool>> {
    let (mut dice, network) = (Dice(seed), Network::new());
    let script = generate::ruleset(&mut dice);
    network::run(&script).unwrap_or_else(|complaint| panic!("seed {seed} does not load: {complaint}\n{script}"));
    let rules = test_support::read_live_rules().unwrap();
    let verdict = |port: u16| {
        let (way, is_v6, is_tcp) = (
            dice.pick(&[
                Direction::In,
                Direction::In,
                Direction::Out,
                Direction::Forward,
                Direction::Loopback,
            ]),
            dice.below(2) == 0,
            dice.below(3) > 0,
        );
        let far = End {
            net: 1 + dice.below(2),
            host: 2 + dice.below(2),
            is_v6,
        };
        let own = End { host: 1, ..far };
        let ends = match way {
            Direction::In => [far, own],
            Direction::Out => [own, far],
            Direction::Forward => [
                far,
                End {
                    net: 3 - far.net,
                    ..far
                },
            ],
            Direction::Loopback => [own, own],
        };
        let (_client, server) = network.send(ends[0], ends[1], port, is_tcp);
        network.settle();
        let (ours, real) = (gets_through(&rules, way, ends, port, is_tcp), server.was_reached());
        assert!(
            ours.is_none_or(|ours| ours == real),
            "seed {seed}: {way:?} {ends:?}, port {port}, TCP {is_tcp}: really {real}\n{script}"
        );
        ours
    };
    PORTS.map(verdict).into()
}

#[test]
fn no_verdict_is_wrong() {
    // All tests share the runtime, whose worker would inherit the namespaces of a thread that starts it.
    test_support::block_on(async {}).unwrap();
    let share = |first: u64| {
        network::enter_the_lab(first as usize);
        (first..RULESETS)
            .step_by(THREADS as usize)
            .flat_map(trial)
            .collect::<Vec<_>>()
    };
    let threads: Vec<_> = (0..THREADS)
        .map(|first| std::thread::spawn(move || share(first)))
        .collect();
    let mut counts = BTreeMap::<_, usize>::new();
    threads
        .into_iter()
        .flat_map(|thread| thread.join().unwrap())
        .for_each(|verdict| *counts.entry(verdict).or_default() += 1);
    let all: usize = counts.values().sum();
    println!("{RULESETS} rulesets: {counts:?}");
    let count = |verdict: Option<bool>| counts.get(&verdict).copied().unwrap_or(0);
    assert!(
        count(Some(true)) * 10 >= all * 3 && count(Some(false)) * 10 >= all * 3,
        "too one-sided: {counts:?}"
    );
    assert!(count(None) * 10 < all, "too many are unknown: {counts:?}");
}
