//! Measures one control plane's agent while the workers of a cluster of 5,000 nodes check in with it.
//!
//! A *check-in* is a request that a node's agent sends regularly, with the ids of its machine. The control plane's
//! agent compares those ids to find *clones*: two hosts that share one. Here curl simulates the workers, each with its
//! own certificate and address.

use std::time::Instant;

use joinwright_tests::{Host, Lab};
use serde_json::json;

use crate::cost::{cpu_seconds, footprint};
use crate::render::{CONTROL_PLANES, large_cluster_file, worker_address};
use crate::service::{AGENT_UNIT, wait_for_first_run};

const NODES: usize = 5000;
const WORKERS: usize = NODES - CONTROL_PLANES;
const REQUESTS_PER_CURL: usize = 100;

/// The mean time between two check-ins of a joined node: 60 s, shortened at random by up to a quarter.
const CHECK_IN_INTERVAL_SECONDS: f64 = 52.5;

pub fn measure() {
    let lab = Lab::with_cluster_file(&large_cluster_file(NODES));
    // Write the requests as curl config files, in which the line `next` separates two requests.
    let requests: Vec<_> = (CONTROL_PLANES..NODES).map(check_in_request).collect();
    for (index, batch) in requests.chunks(REQUESTS_PER_CURL).enumerate() {
        lab.write(&format!("requests/{index}"), batch.join("next\n"));
    }

    let last_address_byte = 11;
    let host = lab.boot("cp1", last_address_byte);
    // The route makes every worker's address local, so that curl can send from it.
    host.sh("ip route add local 172.16.0.0/16 dev lo");
    host.apply();
    host.start_service();
    wait_for_first_run(&host);
    println!("before: {}", footprint(&host, AGENT_UNIT));

    // Two of the workers are clones. In the first round, only the reply to the one that checks in later can report
    // that. In the second round, both replies do.
    for (round, expected_clone_reports) in [("first", 1), ("second", 2)] {
        check_in_all_workers(&host, round, expected_clone_reports);
    }
}

/// Returns the part of a curl config file that sends one worker's check-in.
fn check_in_request(worker: usize) -> String {
    let name = format!("n{worker}");
    // The last two workers share a machine id. The replies then prove that the agent compares every caller.
    let machine_id = worker.min(NODES - 2);
    let body = json!({"machine": {
        "boot": format!("b{worker:031}"),
        "uptimeMs": 3_600_000,
        "hostName": name,
        "machineId": format!("{machine_id:032}"),
        "productUuid": format!("{worker:036}"),
        "mac": format!("02:00:00:00:{:02x}:{:02x}", worker >> 8, worker & 255),
    }});

    let address = worker_address(worker);
    let pki = format!("/lab/share/out/nodes/{name}/files/etc/joinwright/agent");
    format!(
        "url https://10.77.0.11:10290/v1/hello
interface {address}
cacert {pki}/ca.crt
cert {pki}/node.crt
key {pki}/node.key
data {body}
header Connection:close
fail
"
    )
}

/// Sends every worker's check-in, and prints what that costs the agent.
///
/// Asserts that each check-in is answered, and that `expected_clone_reports` of the replies report a clone.
fn check_in_all_workers(host: &Host<'_>, label: &str, expected_clone_reports: usize) {
    let start = Instant::now();
    let cpu_before = cpu_seconds(host, AGENT_UNIT);
    // Each curl reads one config file (-K), and sends up to 32 of its requests at a time.
    let replies = host.sh("for batch in /lab/share/requests/*; do
                             curl -sS -Z --parallel-immediate --parallel-max 32 -K $batch
                           done");
    let seconds = start.elapsed().as_secs_f64();
    let cpu_used = cpu_seconds(host, AGENT_UNIT) - cpu_before;

    // Every reply has the agent's time, but only one that reports a clone names what the two hosts share.
    assert_eq!(replies.matches("unixTimeMs").count(), WORKERS);
    assert_eq!(replies.matches("machineId").count(), expected_clone_reports);

    let core_percent = 100.0 * cpu_used / CHECK_IN_INTERVAL_SECONDS;
    println!(
        "{label} check-in of {WORKERS} workers: {seconds:.1} s, {cpu_used:.2} s of CPU, or {core_percent:.1}% of a \
         core at the rate of real workers; {}",
        footprint(host, AGENT_UNIT)
    );
}
