//! Follows the README from bare hosts behind firewalld to a cluster that works, and then breaks that cluster in the ways
//! that `verify` must name.

use joinwright_model::report::Status::Fail;
use joinwright_tests::virtual_ip::{VIRTUAL_IP, holders, wait_for_one_holder};
use joinwright_tests::{Host, Lab, MACHINE_DEPENDENT_CHECKS, in_parallel};
use serde_json::Value as Json;

use crate::manual::{FILE_SERVER, Page, boot_workstation, with_lab_settings};
use crate::*;

const README: &str = include_str!("../../../README.md");
const NODES: [(&str, u8); 4] = [("cp1", 11), ("cp2", 12), ("cp3", 13), ("w1", 21)];

fn with_lab_addresses(text: &str) -> String {
    text.replace("198.51.100.0/24", "10.77.0.0/25")
        .replace("198.51.100.", "10.77.0.")
        .replace("192.0.2.0/24", "10.77.0.200")
}

/// Boots a host that has nothing of Kubernetes, and whose firewalld lets in only SSH.
fn boot_behind_firewalld<'a>(lab: &'a Lab, name: &str, number: u8) -> Host<'a> {
    let host = lab.boot_bare(name, number);
    host.sh(
        "echo 'deb [trusted=yes] file:/lab/repository/deb /' >/etc/apt/sources.list
         apt-get -qq update
         DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends firewalld
         : >/etc/apt/sources.list",
    );
    host.enable_firewall("firewalld");
    host
}

#[test]
fn the_readmes_steps_lead_to_a_cluster_that_works() {
    let lab = Lab::default();
    let workstation = boot_workstation(&lab);
    let hosts = in_parallel(&NODES, |(name, number)| boot_behind_firewalld(&lab, name, *number));
    let [cp1, cp2, cp3, w1] = &hosts[..] else {
        unreachable!()
    };

    let page = Page(with_lab_addresses(README));
    in_project(&workstation, "joinwright init").exits(0);
    lab.write("edited.yaml", with_lab_settings(&page.block_with("apiVersion:")));
    in_project(&workstation, "cp /lab/share/edited.yaml cluster.yaml").exits(0);

    page.example("joinwright render").run(&workstation, "cd /root/project");
    in_parallel(&hosts, |host| {
        let name = &host.name;
        let download = format!("cd /root; curl -fsSO {FILE_SERVER}/project/out/archives/{name}.tar.gz");
        // sudo would not find the lab's agent.
        let for_host = Page(page.0.replace("w1", name).replace("sudo ", ""));
        for_host.example("joinwright-agent bootstrap").run(host, &download);
    });
    page.example("joinwright verify").run(&workstation, "cd /root/project");

    in_project(&workstation, "joinwright kubeconfig cluster.yaml >/root/.kube/config").exits(0);
    assert_every_test_passes(&workstation);
    for host in &hosts {
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
    }

    a_dropped_tunnel_port_is_named(&workstation);
    a_wrong_mtu_is_named(&workstation, w1);
    a_blocked_forward_chain_is_named(&workstation, w1);
    dead_dns_is_named(&workstation, &hosts);
    the_cluster_outlives_the_holder_of_its_address(&workstation, [cp1, cp2, cp3]);
}

/// Asserts that the agent on `node` has a finding of the check `id`, which contains `text`.
#[track_caller]
fn assert_agent_reports(result: &Json, node: &str, id: &str, text: &str) {
    let is_expected = |problem: &Json| {
        problem["id"] == id
            && problem["nodes"].as_array().unwrap().contains(&node.into())
            && problem.to_string().contains(text)
    };
    assert!(
        result["problems"].as_array().unwrap().iter().any(is_expected),
        "{result:#}"
    );
}

/// The switch drops the packets, so no host's rules show it.
fn a_dropped_tunnel_port_is_named(workstation: &Host<'_>) {
    workstation.lab.on_switch(
        "nft 'table bridge fault { chain through { type filter hook forward priority 0
           ip daddr 10.77.0.21 udp dport 8472 drop; }; }'",
    );
    let result = verify(workstation, "", 1);
    assert_eq!(tests_with_status(&result, "fail"), ["pod-to-pod"], "{result:#}");
    assert_eq!(failed_paths(&result, "pod-to-pod"), ["cp3>w1", "w1>cp1"]);
    assert_agent_reports(&result, "w1", "peer.paths", "8472/udp");
    workstation.lab.on_switch("nft delete table bridge fault");
}

fn a_wrong_mtu_is_named(workstation: &Host<'_>, w1: &Host<'_>) {
    // The network carries less than the hosts think.
    workstation.lab.on_switch("ip link set v-w1 mtu 1400");
    let result = verify(workstation, "", 1);
    assert_eq!(tests_with_status(&result, "fail"), ["full-size-packets"], "{result:#}");
    assert_eq!(failed_paths(&result, "full-size-packets"), ["cp3>w1", "w1>cp1"]);
    assert_agent_reports(&result, "cp1", "peer.mtu", "from cp1 to w1");
    workstation.lab.on_switch("ip link set v-w1 mtu 1500");

    // One node's pods have a larger MTU than its tunnel. TCP adapts to that, so a download alone would pass.
    w1.sh(r#"sed -i 's/"mtu": 1450/"mtu": 1500/' /etc/cni/net.d/10-flannel.conflist"#);
    let text = in_project(workstation, "joinwright verify cluster.yaml")
        .exits(1)
        .stdout;
    assert!(
        text.contains("FAIL pod to pod, with full-size packets\n  - the pod on w1 to the pod on cp1"),
        "{text}"
    );
    assert_eq!(text.matches("  fail  ").count(), 1, "{text}");
    println!("{text}");
    w1.sh(r#"sed -i 's/"mtu": 1500/"mtu": 1450/' /etc/cni/net.d/10-flannel.conflist"#);
}

fn a_blocked_forward_chain_is_named(workstation: &Host<'_>, w1: &Host<'_>) {
    w1.sh("nft 'table inet fault { chain forward { type filter hook forward priority 0; policy drop; }; }'");
    let result = verify(workstation, "", 1);
    assert_eq!(failed_paths(&result, "pod-to-pod"), ["cp3>w1", "w1>cp1"]);
    assert_eq!(failed_paths(&result, "pod-to-kubelet"), ["w1>cp1"]);
    assert_agent_reports(
        &result,
        "w1",
        "firewall.forward",
        "table inet fault, chain forward, policy drop",
    );
    w1.sh("nft delete table inet fault");
}

fn dead_dns_is_named(workstation: &Host<'_>, hosts: &[Host<'_>]) {
    // One of the two pods stays ready, but gets no query.
    let address =
        workstation.sh("kubectl -n kube-system get pods -l k8s-app=kube-dns -o 'jsonpath={.items[0].status.podIP}'");
    for host in hosts {
        host.sh(&format!(
            "nft 'table ip fault {{ chain out {{ type filter hook postrouting priority 0; ip daddr {address} udp dport 53 drop; }}; }}'"
        ));
    }
    let result = verify(workstation, "", 1);
    assert_eq!(tests_with_status(&result, "fail"), ["dns"], "{result:#}");
    assert!(
        result["tests"].to_string().contains(&format!("({address})")),
        "{result:#}"
    );
    for host in hosts {
        host.sh("nft delete table ip fault");
    }

    workstation.sh("kubectl -n kube-system scale deployment coredns --replicas 0
                    kubectl -n kube-system delete pods -l k8s-app=kube-dns --now");
    let result = verify(workstation, "", 1);
    assert_eq!(tests_with_status(&result, "fail"), ["dns"], "{result:#}");
    assert_eq!(failed_paths(&result, "dns"), ["cp1", "cp2", "cp3", "w1"]);
    assert!(result.to_string().contains("CoreDNS has no pod"), "{result:#}");
    workstation.sh("kubectl -n kube-system scale deployment coredns --replicas 1
                    kubectl -n kube-system rollout status deployment coredns");
}

fn the_cluster_outlives_the_holder_of_its_address(workstation: &Host<'_>, control_planes: [&Host<'_>; 3]) {
    let first = wait_for_one_holder(VIRTUAL_IP, &control_planes);
    let others: Vec<_> = control_planes
        .into_iter()
        .filter(|host| host.name != first.name)
        .collect();
    first.cut_power_silently();
    let second = wait_for_one_holder(VIRTUAL_IP, &others);
    workstation.wait_until("kubectl --request-timeout 2s create configmap after-the-power-cut");

    // A control plane whose script cannot run could never take over.
    let third = others.iter().find(|host| host.name != second.name).unwrap();
    third.sh("chmod 700 /usr/bin/curl");
    third.wait_until("journalctl -u keepalived | tail -1 | grep 'Entering FAULT'");
    third
        .check("--only cluster.keepalived")
        .assert_finding("cluster.keepalived", Fail, &["state FAULT", "status 126"]);
    third.sh("chmod 755 /usr/bin/curl");

    first.reboot();
    first
        .check_when_settled()
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
    assert_every_test_passes(workstation);

    second.agent("reset --yes").exits(0);
    assert!(holders(VIRTUAL_IP, &[second]).is_empty());
    assert_eq!(second.sh("systemctl is-enabled keepalived || true"), "disabled");
    let nodes = workstation.wait_until("kubectl --request-timeout 2s get nodes -o name");
    assert!(!nodes.contains(&second.name), "{nodes}");
}
