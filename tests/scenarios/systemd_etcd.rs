//! Tests three control planes with etcd under systemd, and a worker.
//!
//! The cluster is formed without `bootstrap`: etcd and kubeadm are run by hand, on nothing but the rendered files.

use joinwright_model::report::Phase;
use joinwright_model::report::Status::{Fail, Pass, Skip};
use joinwright_tests::{EtcdWriter, Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, with_bootstrap_token};

/// The last byte of each control plane's address. Each of these hosts runs an etcd member.
const MEMBERS: [u8; 3] = [11, 12, 13];
/// No flags for the `joinwright-agent check` that runs before and after kubeadm.
const ALL_CHECKS: &str = "";

#[test]
fn a_cluster_forms_and_outlives_any_one_member() {
    let control_plane = "roles: [control-plane, etcd]";
    let with_max_pods = format!("{control_plane}, kubeletConfiguration: {{maxPods: 42}}");
    // The label's value looks like a number, and must not become 1.1.
    let worker = "roles: worker, labels: {disk: 1.10}, taints: ['slow=true:PreferNoSchedule']";
    let nodes = [
        ("cp1", 11, with_max_pods.as_str()),
        ("cp2", 12, control_plane),
        ("cp3", 13, control_plane),
        ("w1", 21, worker),
    ];
    let lab = Lab::with_cluster_file(&with_bootstrap_token(&cluster_file(&nodes)));
    // The load balancer's host is also where kubectl runs.
    let admin = lab.boot_load_balancer(&MEMBERS);
    let [cp1, cp2, cp3, w1] = nodes.map(|(name, number, _)| lab.boot(name, number));
    move_default_route_to_another_interface(&w1);

    // Prepare the hosts, start etcd, and run kubeadm.
    for host in [&cp1, &cp2, &cp3, &w1] {
        assert!(host.apply().changed, "apply changed nothing on {}", host.name);
        assert!(!host.apply().changed, "a second apply changed {}", host.name);
        host.start_service();
    }
    etcd_starts_as_the_check_advises([&cp1, &cp2, &cp3]);

    cp1.kubeadm_init(ALL_CHECKS);
    cp2.kubeadm_join(ALL_CHECKS);
    cp3.kubeadm_join(ALL_CHECKS);
    w1.kubeadm_join(ALL_CHECKS);
    admin.set_up_pod_network(&[&cp1, &cp2, &cp3, &w1]);
    admin.assert_pods_talk(&w1, &cp2);

    // Inspect the cluster that has formed.
    each_node_has_its_own_settings(&admin);
    let checked = w1.check("").assert_finding("etcd.reachable", Skip, &[]).assert_finding(
        "identity.unique",
        Pass,
        &["is this machine"],
    );
    assert_eq!(checked.report.phase, Phase::PostJoin);
    assert!(!cp2.apply().changed, "applying to a joined node changed it");

    // Disturb etcd in four ways.
    for (stopped, observer) in [(&cp1, &cp2), (&cp2, &cp3), (&cp3, &cp1)] {
        the_cluster_works_while_a_member_is_stopped(&admin, stopped, observer);
    }
    blocked_ports_are_told_from_closed_ones(&cp1, &cp2);
    kubeadm_reset_leaves_etcd_working(&cp3);
    a_reinstalled_member_comes_back(&admin, &cp1, &cp3);
}

/// Moves the default route to a new interface. Unless the bundle sets the node's address, the kubelet would then use
/// that interface's address.
fn move_default_route_to_another_interface(host: &Host<'_>) {
    host.sh("ip link add nat type veth peer name nat-out
             ip addr add 10.0.2.15/24 dev nat
             ip link set nat up
             ip link set nat-out up
             ip route replace default via 10.0.2.2");
}

/// After `apply`, the only problem must be that etcd is not running. The advised command must fix that.
fn etcd_starts_as_the_check_advises(control_planes: [&Host<'_>; 3]) {
    let cp1 = control_planes[0];
    cp1.check("--only peer --wait 60s").assert_clean();
    cp1.check("")
        .assert_finding("etcd.reachable", Fail, &["refused", "systemctl enable --now"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["etcd.reachable"]);

    for host in control_planes {
        host.sh("systemctl enable --now --no-block etcd");
    }
    let health = cp1.wait_until(&Host::etcdctl_command(&MEMBERS, "endpoint health 2>&1"));
    assert_eq!(health.matches("is healthy").count(), 3, "{health}");
}

/// w1 must have its address, label and taint from the cluster file, and only cp1 may have `maxPods: 42`.
fn each_node_has_its_own_settings(admin: &Host<'_>) {
    // 110 is the default of `maxPods`.
    let fields = "{.status.addresses[0].address} {.metadata.labels.disk} {.spec.taints[*].key} {.status.capacity.pods}";
    admin.wait_until(&format!(
        "test \"$(kubectl get node w1 -o 'jsonpath={fields}')\" = '10.77.0.21 1.10 slow 110'"
    ));

    let max_pods = admin.sh("kubectl get node cp1 -o 'jsonpath={.status.capacity.pods}'");
    assert_eq!(max_pods, "42");
}

/// Stops one member and starts it again. Meanwhile writes must succeed, and `observer` must report the member.
fn the_cluster_works_while_a_member_is_stopped(admin: &Host<'_>, stopped: &Host<'_>, observer: &Host<'_>) {
    let name = &stopped.name;
    let address = stopped.address();
    stopped.sh("systemctl stop etcd");

    // This write goes through the API server on the same host, which must not depend on its local member.
    admin.wait_until(&format!(
        "kubectl --server https://{address}:6443 --request-timeout 20s create configmap without-{name}-$SRANDOM"
    ));

    observer.wait_until("joinwright-agent check --only etcd.leader");
    let cause = format!("https://{address}:2379: refused");
    observer
        .check("--only etcd,firewall")
        .assert_finding("etcd.reachable", Fail, &[&format!("etcd on {name}"), &cause])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["etcd.reachable"]);

    stopped.sh("systemctl start etcd");
    observer
        .check_when_settled()
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

/// Blocks cp1's connections to etcd on cp2. The checks must blame the firewall, and not etcd.
fn blocked_ports_are_told_from_closed_ones(cp1: &Host<'_>, cp2: &Host<'_>) {
    for (action, cause) in [
        ("drop", "filtered: no answer"),
        ("reject", "a firewall at 10.77.0.12 rejects it"),
    ] {
        let rule = format!("ip saddr {} tcp dport 2379 tcp flags syn {action}", cp1.address());
        cp2.sh(&format!(
            "nft 'table inet fault {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}'"
        ));

        cp1.check("--skip peer")
            .assert_finding("firewall.reachable", Fail, &["port 2379 on cp2 is filtered", cause])
            .assert_finding("etcd.reachable", Skip, &["firewall.reachable"])
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_only_problems(&["firewall.reachable"]);

        // The peer checks ask cp2's agent, so their finding also names the rule.
        cp1.check("")
            .assert_finding("peer.paths", Fail, &["table inet fault, chain input", "on cp2"])
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_only_problems(&["peer.paths"]);

        cp2.sh("nft delete table inet fault");
    }
}

/// Runs `kubeadm reset`, which empties /etc/kubernetes/pki. etcd must still start, and `apply` must restore the files.
fn kubeadm_reset_leaves_etcd_working(host: &Host<'_>) {
    host.sh("kubeadm reset --force --skip-phases=remove-etcd-member; systemctl restart etcd");
    host.wait_until(&Host::etcdctl_command(&[host.number], "endpoint health"));
    host.check("--only drift,etcd")
        .assert_finding("drift.files", Fail, &["/etc/kubernetes/pki/ca.key is missing"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["drift.files"]);

    assert!(host.apply().changed, "apply restored no files");
    host.check("--only drift,etcd")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

/// Reinstalls `host`, and joins it to etcd and Kubernetes again. Meanwhile a client on `survivor` writes to
/// etcd, and none of its acknowledged writes may be lost.
fn a_reinstalled_member_comes_back(admin: &Host<'_>, survivor: &Host<'_>, host: &Host<'_>) {
    let writer = EtcdWriter::start(survivor, &MEMBERS);
    host.reinstall();
    host.apply();
    host.start_service();
    admin.wait_until(&format!("kubectl delete --ignore-not-found node {}", host.name));
    host.check("--only etcd")
        .assert_finding("etcd.members", Fail, &["no longer has that member's data"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["etcd.members"]);

    // `etcd repair` removes the old member, so that the host can join as a new one.
    host.agent("etcd repair --yes")
        .exits(0)
        .prints(&format!("Removed {}", host.name));
    host.agent("etcd join").exits(0);
    host.kubeadm_join(ALL_CHECKS);
    writer.assert_nothing_is_lost();
}
