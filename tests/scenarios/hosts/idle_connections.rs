//! Connections that send nothing do not keep real clients out of the service's ports.

use joinwright_tests::{Host, Lab};

use crate::{serving, two_nodes};

/// Keeps `count` silent connections open from the address `from`, and opens another for each that is closed.
fn hold_connections(host: &Host<'_>, from: &str, port: u16, count: usize) {
    host.sh(&format!(
        "systemd-run bash -c 'for n in {{1..{count}}}; do
           while true; do socat -u TCP:10.77.0.11:{port},bind={from} /dev/null; done &
         done; wait'"
    ));
}

#[test]
fn scrapes_are_answered_beside_idle_connections() {
    let lab = Lab::rendering(&(two_nodes() + "agent: {metrics: '0.0.0.0:10291'}"));
    let [cp1, w1] = serving(&lab);
    hold_connections(&w1, &w1.address(), 10291, 70);
    cp1.wait_until("test $(ss -Htn state established sport = 10291 | wc -l) -ge 70");
    for host in [&w1, &cp1] {
        host.sh(
            "for n in {1..20}; do curl -fsS --max-time 3 10.77.0.11:10291/metrics | grep joinwright_build_info; done",
        );
    }
}

#[test]
fn agents_are_answered_beside_idle_connections() {
    let lab = Lab::rendering(&two_nodes());
    let [_cp1, w1] = serving(&lab);
    // The whole share of w1's own address, and of enough others to fill the server many times over.
    w1.sh(r#"pki=/etc/joinwright/agent
             for n in 21 {100..140}; do
               ip addr replace 10.77.0.$n/24 dev eth0
               ip route replace 10.77.0.11 dev eth0 src 10.77.0.$n
               for _ in {1..16}; do exec {fd}<>/dev/tcp/10.77.0.11/10290; done
             done
             ip route del 10.77.0.11
             curl -fsS --max-time 15 --cacert $pki/ca.crt --cert $pki/node.crt --key $pki/node.key \
               -d '"hello"' https://10.77.0.11:10290/v1/echo | grep hello
             for _ in {1..16}; do exec {fd}<>/dev/tcp/10.77.0.11/10290; done
             curl -fsS --max-time 15 --cacert $pki/ca.crt --cert $pki/node.crt --key $pki/node.key \
               -d '"hello"' https://10.77.0.11:10290/v1/echo | grep hello"#);
}
