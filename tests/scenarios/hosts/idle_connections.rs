//! Tests that connections which send nothing do not keep real clients out of the ports of the agent's service.

use joinwright_tests::{Host, Lab};

use crate::{boot_with_agents, two_node_cluster_file};

const METRICS_PORT: u16 = 10291;

/// As many connections as the metrics port allows from one address.
const IDLE_CONNECTION_COUNT: usize = 128;

/// Keeps `count` idle connections open from `host` to a port of cp1 (10.77.0.11). Each one that cp1 closes is opened
/// again.
fn hold_idle_connections(host: &Host<'_>, port: u16, count: usize) {
    let source = host.address();
    host.sh(&format!(
        "systemd-run bash -c 'for n in {{1..{count}}}; do
           while true; do socat -u TCP:10.77.0.11:{port},bind={source} /dev/null; done &
         done; wait'"
    ));
}

#[test]
fn the_metrics_port_answers_despite_idle_connections() {
    let lab = Lab::with_cluster_file(&(two_node_cluster_file() + "agent: {metrics: '0.0.0.0:10291'}"));
    let [cp1, w1] = boot_with_agents(&lab);
    hold_idle_connections(&w1, METRICS_PORT, IDLE_CONNECTION_COUNT);
    cp1.wait_until(&format!(
        "test $(ss -Htn state established sport = {METRICS_PORT} | wc -l) -ge {IDLE_CONNECTION_COUNT}"
    ));

    // Scrapes work both from the address that has the idle connections, and from another.
    for host in [&w1, &cp1] {
        host.sh("for n in {1..20}; do
                   curl -fsS --max-time 3 10.77.0.11:10291/metrics | grep joinwright_build_info
                 done");
    }
}

#[test]
fn the_agent_port_answers_despite_idle_connections() {
    let lab = Lab::with_cluster_file(&two_node_cluster_file());
    let [_cp1, w1] = boot_with_agents(&lab);

    // The agents contact each other on port 10290, which allows 16 connections from one address and 128 in total.
    // This is one script, because the connections stay open only as long as its shell runs.
    w1.sh(r#"pki=/etc/joinwright/agent
             # Opens as many connections as the agent allows from one address.
             open_idle_connections() {
               for _ in {1..16}; do exec {fd}<>/dev/tcp/10.77.0.11/10290; done
             }
             expect_an_answer() {
               curl -fsS --max-time 15 --cacert $pki/ca.crt --cert $pki/node.crt --key $pki/node.key \
                 -d '"hello"' https://10.77.0.11:10290/v1/echo | grep hello
             }

             # Connect from the address of w1, and from enough others to exceed the total limit several times.
             for n in 21 {100..140}; do
               ip addr replace 10.77.0.$n/24 dev eth0
               ip route replace 10.77.0.11 dev eth0 src 10.77.0.$n
               open_idle_connections
             done
             ip route del 10.77.0.11
             expect_an_answer

             # Reach the limit for the address of w1 again.
             open_idle_connections
             expect_an_answer"#);
}
