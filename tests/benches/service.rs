//! The service's steady state, on a control plane and a worker, beside the node exporter.

use std::time::{Duration, Instant};

use joinwright_tests::{Host, MACHINE, at_once};

use crate::cluster::Cluster;
use crate::cost::{PEERS, cpu_seconds, footprint};

/// One whole cycle, since some checks run in every tenth round.
const CYCLE: f64 = 10.0;
const MANY: f64 = 2000.0;
const AGENT: &str = "joinwright-agent";

fn after_rounds(host: &Host<'_>, rounds: f64) {
    while host.metric("rounds_total") < rounds {
        std::thread::sleep(Duration::from_secs(5));
    }
}

pub fn at_rest(cluster: &Cluster<'_>) {
    // Until every planned node has joined, the others have something to wait for.
    let spare = cluster.fresh_spare();
    spare.bootstrap("").exits(0);
    cluster
        .admin
        .connect_pods(&[&cluster.joined[0], &cluster.joined[1], spare]);
    at_once(&cluster.joined, |host| {
        host.check_when_settled().allowing(MACHINE).is_clean();
        host.sh(&format!(
            "systemctl restart {AGENT}; systemd-run -u exporter {PEERS}/prometheus-node-exporter --web.listen-address 127.0.0.1:9100"
        ));
        after_rounds(host, 1.0);
        let (start, units) = (
            Instant::now(),
            [AGENT, "exporter"].map(|unit| (unit, cpu_seconds(host, unit))),
        );
        for round in 1..=CYCLE as u8 {
            host.wait_until("curl -fsS -o /dev/null localhost:9100/metrics");
            after_rounds(host, 1.0 + f64::from(round));
        }
        for (unit, before) in units {
            let share = 100.0 * (cpu_seconds(host, unit) - before) / start.elapsed().as_secs_f64();
            println!(
                "{}, {unit}: {share:.3}% of a core, {}",
                host.name,
                footprint(host, unit)
            );
        }
    });
}

pub fn soak(cluster: &Cluster<'_>) {
    at_once(&cluster.joined, |host| {
        host.sh(
            r"printf '%s\n' [Service] ExecStart= 'ExecStart=joinwright-agent run --interval 100ms' |
                    install -D -m 644 /dev/stdin /etc/systemd/system/joinwright-agent.service.d/fast.conf
                  systemctl daemon-reload; systemctl restart joinwright-agent",
        );
        for share in [0.05, 0.25, 0.5, 0.75, 1.0] {
            after_rounds(host, MANY * share);
            println!(
                "{}, after {} rounds: {}",
                host.name,
                MANY * share,
                footprint(host, AGENT)
            );
        }
    });
}
