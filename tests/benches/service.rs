//! Measures the agent's service on a control plane and on a worker: its steady state, compared with Prometheus' node
//! exporter, and whether its memory grows over many runs of the checks.
//!
//! The service runs the checks at intervals, and counts these runs in the metric `joinwright_rounds_total`.

use std::time::{Duration, Instant};

use joinwright_tests::{Host, MACHINE_DEPENDENT_CHECKS, in_parallel};

use crate::cluster::Cluster;
use crate::cost::{TOOLS_DIRECTORY, cpu_seconds, footprint};

pub const AGENT_UNIT: &str = "joinwright-agent";
const EXPORTER_UNIT: &str = "exporter";

/// How many runs of the checks the steady state is measured over. Every tenth run includes the slow checks.
const STEADY_STATE_RUNS: u32 = 10;

/// After how many runs of the checks the memory is sampled.
const MEMORY_SAMPLES_AFTER_RUNS: [u32; 5] = [100, 500, 1000, 1500, 2000];

/// The delay between two readings of the service's metrics. It is long, because each costs the service CPU time.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Waits until the service has run the checks once.
pub fn wait_for_first_run(host: &Host<'_>) {
    host.wait_until("curl -fsS localhost:10291/metrics | grep '^joinwright_rounds_total [1-9]'");
}

/// Waits, without a timeout, until the service has run the checks `runs` times since it started.
fn wait_for_runs(host: &Host<'_>, runs: u32) {
    while host.metric("rounds_total") < f64::from(runs) {
        std::thread::sleep(POLL_INTERVAL);
    }
}

pub fn measure_steady_state(cluster: &Cluster<'_>) {
    // The cluster file has a spare worker that has not joined. The checks report problems until it has, so join it.
    let spare = cluster.reinstall_spare();
    let no_arguments = "";
    spare.bootstrap(no_arguments).exits(0);
    let [cp1, w1] = &cluster.joined;
    cluster.admin.set_up_pod_network(&[cp1, w1, spare]);

    in_parallel(&cluster.joined, compare_with_node_exporter);
}

fn compare_with_node_exporter(host: &Host<'_>) {
    host.check_when_settled()
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();

    // Start both services afresh, and leave the agent's first run out of the CPU time.
    let exporter = format!("{TOOLS_DIRECTORY}/prometheus-node-exporter");
    host.sh(&format!(
        "systemctl restart {AGENT_UNIT}
         systemd-run -u {EXPORTER_UNIT} {exporter} --web.listen-address 127.0.0.1:9100"
    ));
    wait_for_runs(host, 1);

    let start = Instant::now();
    let cpu_before_by_unit = [AGENT_UNIT, EXPORTER_UNIT].map(|unit| (unit, cpu_seconds(host, unit)));

    // The exporter is scraped once for each run of the checks.
    for run in 1..=STEADY_STATE_RUNS {
        host.wait_until("curl -fsS -o /dev/null localhost:9100/metrics");
        wait_for_runs(host, 1 + run);
    }

    for (unit, cpu_before) in cpu_before_by_unit {
        let cpu_used = cpu_seconds(host, unit) - cpu_before;
        let core_percent = 100.0 * cpu_used / start.elapsed().as_secs_f64();
        let footprint = footprint(host, unit);
        println!("{}, {unit}: {core_percent:.3}% of a core, {footprint}", host.name);
    }
}

/// Makes the service run the checks every 100 ms, and prints its memory from time to time.
pub fn measure_memory_growth(cluster: &Cluster<'_>) {
    in_parallel(&cluster.joined, |host| {
        // A systemd drop-in replaces the service's command line.
        host.sh(
            r"printf '%s\n' [Service] ExecStart= 'ExecStart=joinwright-agent run --interval 100ms' |
                install -D -m 644 /dev/stdin /etc/systemd/system/joinwright-agent.service.d/fast.conf
              systemctl daemon-reload
              systemctl restart joinwright-agent",
        );

        for runs in MEMORY_SAMPLES_AFTER_RUNS {
            wait_for_runs(host, runs);
            println!("{}, after {runs} runs: {}", host.name, footprint(host, AGENT_UNIT));
        }
    });
}
