//! Tests that, among a hundred agents, the two with the same machine-id find each other.
//!
//! Each agent runs in its own namespaces on a single test host.

use joinwright_model::report::{Report, Status};
use joinwright_tests::Lab;

/// The nodes are n1 to n100, at 10.88.0.1 to 10.88.0.100.
const NODE_COUNT: usize = 100;

/// The number of the node whose machine-id is copied.
const ORIGINAL: usize = 17;

/// The number of the node that gets the copy.
const CLONE: usize = 71;

/// Starts an agent for each node, runs the peer checks on each, and prints one line of JSON for each report.
/// It expects the three constants above as shell variables.
const CHECK_ALL_NODES: &str = r#"
    cd /root
    ip link add name switch up type bridge

    # While this lock is held, the agents run no periodic checks. A hundred such runs would overload the machine.
    exec 9>/run/joinwright-bootstrap.lock
    flock 9

    # The ARP entries are static, because all namespaces share one limit on learnt entries, which is too low.
    mac() { printf '02:88:00:00:00:%02x' $1; }
    for n in $(seq $NODE_COUNT); do
      echo "neigh replace 10.88.0.$n lladdr $(mac $n) dev eth0"
    done >neighbours

    for n in $(seq $NODE_COUNT); do
      # Give the node a network namespace, and connect it to the switch.
      ip netns add n$n
      ip link add name port$n type veth peer name eth0 netns n$n address $(mac $n)
      ip link set port$n up master switch
      ip -n n$n addr add 10.88.0.$n/24 dev eth0
      ip -n n$n link set eth0 up
      ip -n n$n link set lo up
      ip -n n$n -batch neighbours

      # Start its agent with the node's own host name and machine-id. The clone gets the original's machine-id.
      printf '%032x\n' $((n == CLONE ? ORIGINAL : n)) >id$n
      ip netns exec n$n unshare -mu sh -c "
        hostname n$n
        mount --bind id$n /etc/machine-id
        exec joinwright-agent run --bundle /lab/share/out/nodes/n$n" &>log$n &
      echo $! >pid$n
    done

    # Runs the peer checks in the namespaces of the node with the number $1.
    check() {
      nsenter -t $(cat pid$1) -m -u -n joinwright-agent check -o json --bundle /lab/share/out/nodes/n$1 --only peer
    }
    export -f check

    # The checks on n1 pass once the agents are up.
    until check 1 >/dev/null; do sleep 0.2; done

    # Check every node, four at a time. Then print each report on one line.
    seq $NODE_COUNT | xargs -P 4 -I N bash -c 'check N >reportN || true'
    for n in $(seq $NODE_COUNT); do
      tr -d '\n' <report$n
      echo
    done"#;

/// Returns a cluster file in which the first three nodes are control planes, and the others are workers.
fn large_cluster_file() -> String {
    let mut file = "apiVersion: joinwright/v1\n\
                    name: crowd\n\
                    kubernetes: {version: 1.34.3, endpoint: 10.88.0.200}\n\
                    nodes:\n"
        .to_owned();
    for number in 1..=NODE_COUNT {
        let role = if number <= 3 { "control-plane" } else { "worker" };
        file += &format!("  - {{name: n{number}, address: 10.88.0.{number}, roles: {role}}}\n");
    }
    file
}

/// Returns the summaries of the problems that a node should report. Only the original and the clone have any.
fn expected_problems(number: usize) -> Vec<String> {
    let other = match number {
        ORIGINAL => CLONE,
        CLONE => ORIGINAL,
        _ => return Vec::new(),
    };
    vec![format!(
        "n{number} and n{other} (10.88.0.{other}) have the same machine-id"
    )]
}

#[test]
fn only_the_two_clones_among_a_hundred_nodes_report_a_problem() {
    let lab = Lab::with_cluster_file(&large_cluster_file());
    let last_address_byte = 2;
    let host = lab.boot("host", last_address_byte);

    let reports = host.sh(&format!(
        "NODE_COUNT={NODE_COUNT}; ORIGINAL={ORIGINAL}; CLONE={CLONE}\n{CHECK_ALL_NODES}"
    ));
    assert_eq!(reports.lines().count(), NODE_COUNT);

    for (json, number) in reports.lines().zip(1..) {
        let report: Report = serde_json::from_str(json).unwrap();
        let problems: Vec<_> = report
            .findings
            .into_iter()
            .filter(|finding| finding.status != Status::Pass)
            .map(|finding| finding.summary)
            .collect();
        assert_eq!(problems, expected_problems(number), "n{number}");
    }
}
