//! Compares the firewall evaluator's predictions with what the kernel does to real packets, on generated rulesets.
//!
//! The evaluator is the part of the agent that works out from a host's rules which packets they let through.
//!
//! The test needs root. It runs the firewall programs from the root file system that `tests/run` builds for its
//! simulated hosts (the lab). It changes only namespaces of its own.

/// Generates random rulesets.
mod generate;
/// The network namespaces, and the packets between them.
mod network;
/// Random numbers that are the same for the same seed.
mod random;

use joinwright_agent::test_support::{
    BlockedPackets, Direction, Flow, PacketRanges, PacketSet, Ranges, Ruleset, StepBudget, TCP, UDP, address_to_number,
    block_on, read_live_rules,
};
use joinwright_model::net::HasFamily;

use generate::PORTS;
use network::{Connection, Host, Network, REMOTE_HOSTS, SUBNETS};
use random::Random;

const RULESET_COUNT: u64 = if cfg!(feature = "full") { 5000 } else { 150 };
const THREAD_COUNT: usize = 2;

/// What the evaluator says about a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Prediction {
    Passes,
    Blocked,
    Unknown,
}

#[test]
fn predictions_agree_with_the_kernel() {
    // Start the async runtime now. If a test thread started it, its worker would inherit that thread's namespaces.
    block_on(async {}).unwrap();

    let threads: Vec<_> = (0..THREAD_COUNT)
        .map(|index| std::thread::spawn(move || test_seeds_of_thread(index)))
        .collect();
    let predictions: Vec<_> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();

    let count = |wanted| predictions.iter().filter(|prediction| **prediction == wanted).count();
    let passing = count(Prediction::Passes);
    let blocked = count(Prediction::Blocked);
    let unknown = count(Prediction::Unknown);
    let counts = format!("{passing} pass, {blocked} are blocked, {unknown} are unknown");
    println!("{RULESET_COUNT} rulesets: {counts}");

    // The test proves little unless at least 30% pass, at least 30% are blocked, and under 10% are unknown.
    let total = predictions.len();
    assert!(
        passing * 10 >= total * 3 && blocked * 10 >= total * 3,
        "too one-sided: {counts}"
    );
    assert!(unknown * 10 < total, "too many are unknown: {counts}");
}

/// Tests every `THREAD_COUNT`th seed, starting at `thread_index`.
fn test_seeds_of_thread(thread_index: usize) -> Vec<Prediction> {
    network::enter_lab_root();
    network::pin_to_cpu(thread_index);
    let seeds = (thread_index as u64..RULESET_COUNT).step_by(THREAD_COUNT);
    seeds.flat_map(test_seed).collect()
}

/// Loads the ruleset for `seed`, and tries one connection to each port. Panics if a prediction is wrong.
fn test_seed(seed: u64) -> Vec<Prediction> {
    let mut random = Random::new(seed);
    let network = Network::new();
    let script = generate::ruleset_script(&mut random);
    if let Err(stderr) = network::run_script(&script) {
        panic!("seed {seed} does not load: {stderr}\n{script}");
    }
    let ruleset = read_live_rules().unwrap();

    let mut predictions = Vec::new();
    for port in PORTS {
        let (direction, connection) = random_connection(&mut random, port);
        let really_passes = network.try_connection(connection);
        let prediction = predict(&ruleset, direction, connection);

        let actual = if really_passes {
            Prediction::Passes
        } else {
            Prediction::Blocked
        };
        assert!(
            prediction == Prediction::Unknown || prediction == actual,
            "seed {seed}: {direction:?} {connection:?}: predicted {prediction:?}, but really {actual:?}\n{script}"
        );
        predictions.push(prediction);
    }
    predictions
}

/// A connection to `port`, and its direction as the firewall sees it.
fn random_connection(random: &mut Random, port: u16) -> (Direction, Connection) {
    // `In` is listed twice to make it more likely.
    let direction = random.pick(&[
        Direction::In,
        Direction::In,
        Direction::Out,
        Direction::Forward,
        Direction::Loopback,
    ]);
    let is_v6 = random.one_in(2);
    let is_tcp = !random.one_in(3);
    let remote = Host {
        subnet: random.pick(&SUBNETS),
        number: random.pick(&REMOTE_HOSTS),
        is_v6,
    };
    let firewall = remote.with_number(Host::FIREWALL_NUMBER);

    let (client, server) = match direction {
        Direction::In => (remote, firewall),
        Direction::Out => (firewall, remote),
        Direction::Forward => (remote, remote.in_other_subnet()),
        Direction::Loopback => (firewall, firewall),
    };
    let connection = Connection {
        client,
        server,
        port,
        is_tcp,
    };
    (direction, connection)
}

/// Evaluates many addresses and all ports at once, as the agent does, and then looks up `connection` in the result.
fn predict(ruleset: &Ruleset, direction: Direction, connection: Connection) -> Prediction {
    let Connection { client, server, .. } = connection;
    let flow = Flow {
        direction,
        family: client.address().family(),
        protocol: if connection.is_tcp { TCP } else { UDP },
        // The clients' addresses, the servers' addresses, and the servers' ports.
        ranges: PacketRanges([
            addresses_around(client),
            addresses_around(server),
            Ranges::between(1, 65535),
        ]),
        client_interface: client.firewall_interface(),
        server_interface: server.firewall_interface(),
        bridges: Vec::new(),
        is_after_dnat: false,
        has_original_ports: false,
        iptables_backend_of_cni: None,
        ignored_chain_prefixes: &[],
    };
    // The budget limits how much work an evaluation may take.
    let budget = StepBudget::default();
    let result = ruleset.evaluate(&flow, &budget).unwrap();

    let packet = PacketSet::from_ranges(&PacketRanges([
        Ranges::single(address_to_number(client.address())),
        Ranges::single(address_to_number(server.address())),
        Ranges::single(connection.port.into()),
    ]));
    // Going through `split_by_rule` also tests the search for the one rule that a message would name.
    let includes_packet = |blocked: &BlockedPackets| !blocked.split_by_rule(&packet, &budget).unwrap().is_empty();
    let is_blocked = result.blocked.iter().any(includes_packet);
    let is_uncertain = result.uncertain.iter().any(includes_packet);
    let may_pass = result.passing.overlaps(&packet, &budget).unwrap();
    if is_uncertain {
        return Prediction::Unknown;
    }

    // The evaluator must put the packet in exactly one of the two sets.
    assert_ne!(is_blocked, may_pass, "{result:?}");
    if may_pass {
        Prediction::Passes
    } else {
        Prediction::Blocked
    }
}

/// The addresses to evaluate for `host`. For the firewall, that is its own address. For any other host, it is a range
/// of about 200 addresses that includes the host's.
fn addresses_around(host: Host) -> Ranges {
    let address = address_to_number(host.address());
    if host.is_firewall() {
        return Ranges::single(address);
    }
    let first_remote = host.with_number(REMOTE_HOSTS[0]);
    Ranges::between(address_to_number(first_remote.address()), address + 200)
}
