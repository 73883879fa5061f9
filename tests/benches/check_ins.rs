//! One control plane's agent, while 5,000 nodes check in. curl plays each, with its own certificate and address.

use std::time::Instant;

use joinwright_tests::Lab;
use serde_json::json;

use crate::cost::{cpu_seconds, footprint};
use crate::render::{address_of, cluster_of};

const NODES: usize = 5000;
const AGENT: &str = "joinwright-agent";
/// A joined node's pause between check-ins, less the mean of its jitter.
const INTERVAL_SECONDS: f64 = 52.5;

fn request(worker: usize) -> String {
    // The last two are clones, so that the answers show every caller being compared.
    let (name, id) = (format!("n{worker}"), worker.min(NODES - 2));
    let hello = json!({"machine": {
        "boot": format!("b{worker:031}"), "uptimeMs": 3_600_000, "hostName": name, "machineId": format!("{id:032}"),
        "productUuid": format!("{worker:036}"), "mac": format!("02:00:00:00:{:02x}:{:02x}", worker >> 8, worker & 255),
    }});
    let pki = format!("/lab/share/out/nodes/{name}/files/etc/joinwright/agent");
    format!(
        "url https://10.77.0.11:10290/v1/hello\ninterface {}\ncacert {pki}/ca.crt\ncert {pki}/node.crt\nkey {pki}/node.key
data {hello}\nheader Connection:close\nfail\n",
        address_of(worker)
    )
}

pub fn measure() {
    let lab = Lab::rendering(&cluster_of(NODES));
    let requests: Vec<_> = (3..NODES).map(request).collect();
    for (batch, requests) in requests.chunks(100).enumerate() {
        lab.write(&format!("requests/{batch}"), requests.join("next\n"));
    }
    let host = lab.boot("cp1", 11);
    host.sh("ip route add local 172.16.0.0/16 dev lo");
    host.apply();
    host.serve();
    host.wait_until("curl -fsS localhost:10291/metrics | grep '^joinwright_rounds_total [1-9]'");
    println!("before: {}", footprint(&host, AGENT));
    for (pass, clones) in [("first", 1), ("second", 2)] {
        let (start, before) = (Instant::now(), cpu_seconds(&host, AGENT));
        let answers = host.sh(
            "for batch in /lab/share/requests/*; do curl -sS -Z --parallel-immediate --parallel-max 32 -K $batch; done",
        );
        let (took, used) = (start.elapsed().as_secs_f64(), cpu_seconds(&host, AGENT) - before);
        assert_eq!(
            ["unixTimeMs", "machineId"].map(|word| answers.matches(word).count()),
            [requests.len(), clones]
        );
        println!(
            "{pass} check-in of {} workers: {took:.1} s, {used:.2} s of CPU, or {:.1}% of a core at their own pace; {}",
            requests.len(),
            100.0 * used / INTERVAL_SECONDS,
            footprint(&host, AGENT)
        );
    }
}
