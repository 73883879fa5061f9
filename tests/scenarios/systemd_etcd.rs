//! Three control planes with etcd under systemd, and a worker, on nothing but rendered files.

use joinwright_model::report::Phase;
use joinwright_model::report::Status::{Fail, Pass, Skip};
use joinwright_tests::{Host, Lab, MACHINE, Writer, cluster_file, with_token};

const MEMBERS: [u8; 3] = [11, 12, 13];

#[test]
fn a_cluster_forms_and_outlives_any_one_member() {
    let server = "roles: [control-plane, etcd]";
    let worker = "roles: worker, labels: {disk: 1.10}, taints: ['slow=true:PreferNoSchedule']";
    let first = format!("{server}, kubeletConfiguration: {{maxPods: 42}}");
    let lab = Lab::rendering(&with_token(&cluster_file(&[
        ("cp1", 11, &first),
        ("cp2", 12, server),
        ("cp3", 13, server),
        ("w1", 21, worker),
    ])));
    let admin = lab.balancer(&MEMBERS);
    let [cp1, cp2, cp3, w1] =
        [("cp1", 11), ("cp2", 12), ("cp3", 13), ("w1", 21)].map(|(name, number)| lab.boot(name, number));
    let servers = [&cp1, &cp2, &cp3];
    // With the default route on another interface, anything that is not pinned would take that one's address.
    w1.sh(
        "ip link add nat type veth peer name nat-out; ip addr add 10.0.2.15/24 dev nat
           ip link set nat up; ip link set nat-out up; ip route replace default via 10.0.2.2",
    );
    for host in [&cp1, &cp2, &cp3, &w1] {
        assert!(host.apply());
        assert!(!host.apply(), "a second apply changed {}", host.name);
        host.serve();
    }

    cp1.check("--only peer --wait 60s").is_clean();
    cp1.check("")
        .finds("etcd.reachable", Fail, &["refused", "systemctl enable --now"])
        .allowing(MACHINE)
        .only(&["etcd.reachable"]);
    for host in servers {
        host.sh("systemctl enable --now --no-block etcd");
    }
    let health = cp1.wait_until(&Host::etcdctl(&MEMBERS, "endpoint health 2>&1"));
    assert_eq!(health.matches("is healthy").count(), 3, "{health}");

    cp1.found("");
    cp2.join("");
    cp3.join("");
    w1.join("");
    admin.connect_pods(&[&cp1, &cp2, &cp3, &w1]);
    admin.assert_pods_talk(&w1, &cp2);

    let of_w1 = "{.status.addresses[0].address} {.metadata.labels.disk} {.spec.taints[*].key} {.status.capacity.pods}";
    admin.wait_until(&format!(
        "test \"$(kubectl get node w1 -o 'jsonpath={of_w1}')\" = '10.77.0.21 1.10 slow 110'"
    ));
    assert_eq!(
        admin.sh("kubectl get node cp1 -o 'jsonpath={.status.capacity.pods}'"),
        "42"
    );
    let checked = w1
        .check("")
        .finds("etcd.reachable", Skip, &[])
        .finds("identity.unique", Pass, &["is this machine"]);
    assert_eq!(checked.report.phase, Phase::PostJoin);
    assert!(!cp2.apply(), "applying to a joined node changed it");

    for (stopped, witness) in [(&cp1, &cp2), (&cp2, &cp3), (&cp3, &cp1)] {
        stopped.sh("systemctl stop etcd");
        // Through the API server beside the stopped member, which must not depend on it.
        admin.wait_until(&format!(
            "kubectl --server https://{}:6443 --request-timeout 20s create configmap without-{}-$SRANDOM",
            stopped.address(),
            stopped.name
        ));
        witness.wait_until("joinwright-agent check --only etcd.leader");
        let cause = format!("https://{}:2379: refused", stopped.address());
        witness
            .check("--only etcd,firewall")
            .finds("etcd.reachable", Fail, &[&format!("etcd on {}", stopped.name), &cause])
            .allowing(MACHINE)
            .only(&["etcd.reachable"]);
        stopped.sh("systemctl start etcd");
        witness.check_when_settled().allowing(MACHINE).is_clean();
    }

    blocked_ports_are_told_from_closed_ones(&cp1, &cp2);
    a_reset_spares_etcd(&cp3);
    a_reinstalled_member_comes_back(&admin, &cp1, &cp3);
}

fn blocked_ports_are_told_from_closed_ones(from: &Host<'_>, to: &Host<'_>) {
    for (action, cause) in [
        ("drop", "filtered: no answer"),
        ("reject", "a firewall at 10.77.0.12 rejects it"),
    ] {
        let rule = format!("ip saddr {} tcp dport 2379 tcp flags syn {action}", from.address());
        to.sh(&format!(
            "nft 'table inet fault {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}'"
        ));
        from.check("--skip peer")
            .finds("firewall.reachable", Fail, &["port 2379 on cp2 is filtered", cause])
            .finds("etcd.reachable", Skip, &["firewall.reachable"])
            .allowing(MACHINE)
            .only(&["firewall.reachable"]);
        from.check("")
            .finds("peer.paths", Fail, &["table inet fault, chain input", "on cp2"])
            .allowing(MACHINE)
            .only(&["peer.paths"]);
        to.sh("nft delete table inet fault");
    }
}

fn a_reset_spares_etcd(host: &Host<'_>) {
    host.sh("kubeadm reset --force --skip-phases=remove-etcd-member; systemctl restart etcd");
    host.wait_until(&Host::etcdctl(&[host.number], "endpoint health"));
    host.check("--only drift,etcd")
        .finds("drift.files", Fail, &["/etc/kubernetes/pki/ca.key is missing"])
        .allowing(MACHINE)
        .only(&["drift.files"]);
    assert!(host.apply());
    host.check("--only drift,etcd").allowing(MACHINE).is_clean();
}

fn a_reinstalled_member_comes_back(admin: &Host<'_>, survivor: &Host<'_>, host: &Host<'_>) {
    let writer = Writer::start(survivor, &MEMBERS);
    host.reinstall();
    host.apply();
    host.serve();
    admin.wait_until(&format!("kubectl delete --ignore-not-found node {}", host.name));
    host.check("--only etcd")
        .finds("etcd.members", Fail, &["no longer has that member's data"])
        .allowing(MACHINE)
        .only(&["etcd.members"]);
    host.agent("etcd repair --yes")
        .exits(0)
        .says(&format!("Removed {}", host.name));
    host.agent("etcd join").exits(0);
    host.join("");
    writer.assert_nothing_is_lost();
}
