//! Hosts that come to a running cluster, and those that must not.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::{Host, MACHINE, Writer};

use crate::formation::*;

#[test]
fn a_second_run_changes_nothing() {
    let cluster = cluster();
    for host in [&cluster.hosts[0], &cluster.hosts[3]] {
        let services = || host.sh("systemctl show -p MainPID kubelet joinwright-agent");
        let before = (host.state(), services());
        let printed = host.bootstrap("-o json").exits(0).json();
        assert!(printed["changed"] == false && printed == host.result(), "{printed}");
        let ran = host.bootstrap("").exits(0);
        let closing_line = format!("No change: {} already agreed with its bundle.", host.name);
        assert_eq!(ran.stdout.lines().last(), Some(closing_line.as_str()), "{ran}");
        assert!(!ran.stderr.lines().any(|line| line.starts_with("made ")), "{ran}");
        assert!(!ran.stdout.contains("cluster.cni"), "{ran}");
        assert_eq!((host.state(), services()), before);
    }
    cluster.hosts[0]
        .check_when_settled()
        .finds("cluster.nodes", Pass, &["5 Nodes"])
        .finds("cluster.cni", Pass, &[])
        .allowing(MACHINE)
        .is_clean();
}

#[test]
fn a_reinstalled_founder_comes_back_into_the_same_cluster() {
    let cluster = cluster();
    let (admin, [cp1, cp2, ..]) = (&cluster.admin, &cluster.hosts);
    let (id, writer) = (cluster_id(admin), Writer::start(cp2, &[12, 13]));
    fresh(cluster.lab, "cp1", 11);
    cluster.lab.on_switch("ip link set v-cp1 nomaster");
    cp1.sh("ip neigh flush all");
    let ran = cp1.bootstrap("--timeout 1s");
    cluster.lab.on_switch("ip link set v-cp1 master br0");
    ran.exits(3).says("cannot tell whether a cluster exists");
    cp1.sh("test ! -e /etc/kubernetes/manifests/etcd.yaml");

    cp1.bootstrap("")
        .exits(1)
        .says("etcd still lists this host as cp1 (")
        .says("--repair");
    cp1.bootstrap("--repair")
        .exits(0)
        .says("removed cp1 (")
        .says("kubeadm join");
    writer.assert_nothing_is_lost();
    admin.connect_pods(&cluster.hosts.each_ref());
    assert_eq!(cluster_id(admin), id);
    cp1.check_when_settled()
        .finds("etcd.quorum", Pass, &["3 of 3"])
        .allowing(MACHINE)
        .is_clean();
}

#[test]
fn a_late_worker_needs_no_token_until_it_is_removed() {
    let cluster = cluster();
    let (admin, cp1) = (&cluster.admin, &cluster.hosts[0]);
    // The one that `kubeadm init` cannot be kept from making has expired, and is deleted.
    admin.wait_until("tokens=$(kubectl -n kube-system get secrets -o name); test -z \"$tokens\"");
    cluster.lab.render(&file(STACKED, &[("w3", 23, WORKER)]));
    let w3 = fresh(cluster.lab, "w3", 23);
    // The kernel would call from another address.
    w3.sh("ip addr add 10.77.0.123/32 dev eth0; ip route change 10.77.0.0/24 dev eth0 src 10.77.0.123");
    w3.bootstrap("--timeout 1s")
        .exits(3)
        .says("w3 is not in this control plane's bundle");
    cluster.adopt(&file(STACKED, &[("w3", 23, WORKER)]));
    let without_a_token = "--only join.token,identity.clone,identity.unique";
    w3.check_when_settled_with(without_a_token)
        .finds("identity.clone", Pass, &["5 Nodes"])
        .is_clean();
    let own_id = w3.sh("cat /etc/machine-id");
    w3.sh(&format!("echo {} >/etc/machine-id", cp1.sh("cat /etc/machine-id")));
    w3.check(without_a_token)
        .finds("identity.clone", Fail, &["w3 and cp1", "machine-id"])
        .only(&["identity.clone"]);
    w3.sh(&format!("echo {own_id} >/etc/machine-id"));

    // The real kubeadm, which writes its files and then cannot start the kubelet.
    w3.sh(r#"printf '%s\n' '#!/bin/sh' 'test $1 = join || exec /usr/bin/kubeadm "$@"' \
               '/usr/bin/kubeadm "$@" --skip-phases=kubelet-wait-bootstrap; exit 1' | install /dev/stdin /usr/local/bin/kubeadm
             mv /usr/bin/kubelet /root/; printf '#!/bin/sh\nexec /root/kubelet --version' | install /dev/stdin /usr/bin/kubelet"#);
    w3.bootstrap("")
        .exits(1)
        .says("`kubeadm join` failed")
        .says("Nothing of the join is left");
    w3.check("--only join.leftovers,drift.files").is_clean();
    w3.sh("rm /usr/local/bin/kubeadm; mv /root/kubelet /usr/bin/");

    w3.bootstrap("").exits(0);
    let token = cluster.lab.run("cat", &["secrets/lab/bootstrap-token"]).exits(0).stdout;
    for host in [&w3, cp1] {
        host.run(&format!(
            "grep -rF {} /etc/joinwright /etc/kubernetes /var/lib/joinwright",
            token.trim()
        ))
        .exits(1);
    }
    admin.sh("kubectl get node w3");
    let requesters = admin.sh("kubectl get csr -o 'jsonpath={..spec.username}'");
    assert!(
        requesters.contains("system:node:w3") && !requesters.contains("system:bootstrap"),
        "{requesters}"
    );

    w3.agent("reset").exits(2).says("--yes");
    w3.agent("reset --yes").exits(0).says("done: delete the Node w3");
    admin.wait_until("node=$(kubectl get node w3 --ignore-not-found); test -z \"$node\"");
    assert_eq!(w3.agent("reset -o json").exits(0).json()["changed"], false);
    cluster.lab.run("cp", &["-r", "out/nodes/w3", "stolen"]).exits(0);
    cluster.adopt(&file(STACKED, &[]));
    w3.agent("bootstrap /lab/share/stolen").exits(1).says("revoked");
    w3.cut_power();
}

fn join_as(host: &Host<'_>, original: &Host<'_>) {
    let files =
        original.sh("tar -cz /etc/{kubernetes,machine-id} /var/lib/kubelet/{pki,*.yaml} 2>/dev/null | base64 -w0");
    host.sh(&format!(
        "systemctl stop kubelet; hostname {}; echo {files} | base64 -d | tar -xzC /; systemctl start kubelet",
        original.name
    ));
}

#[test]
fn a_clone_is_stopped_before_the_join_and_reported_after_it() {
    let cluster = cluster();
    let (admin, w2, clone) = (&cluster.admin, &cluster.hosts[4], fresh(cluster.lab, "clone", 32));
    clone
        .agent(&format!("bootstrap {}", w2.bundle()))
        .exits(1)
        .says("the bundle is for w2 at 10.77.0.22");
    let call = |route: &str| {
        let pki = format!("{}/files/etc/joinwright/agent", w2.bundle());
        clone.sh(&format!("curl -sS --cacert {pki}/ca.crt --cert {pki}/node.crt --key {pki}/node.key -d '\"\"' https://10.77.0.11:10290/v1/{route}"))
    };
    assert_eq!(
        call("pass"),
        "the bundle of w2 is for 10.77.0.22, but the request comes from 10.77.0.32"
    );
    assert!(call("report").contains("the operator may"));

    // The original goes on at another address, and the clone has the bundle's.
    let move_to = |host: &Host<'_>, number: u8| {
        host.sh(&format!(
            "ip -4 addr flush eth0; ip addr add 10.77.0.{number}/24 dev eth0; ip route add default via 10.77.0.254"
        ));
        cluster
            .hosts
            .iter()
            .chain([admin])
            .for_each(|other| drop(other.sh("ip neigh flush dev eth0")));
    };
    w2.sh("systemctl stop joinwright-agent");
    move_to(w2, 33);
    move_to(&clone, 22);
    w2.sh("systemctl restart kubelet");
    let ran = clone.agent(&format!("bootstrap {}", w2.bundle()));
    let is_untouched = clone.run("test ! -e /var/lib/kubelet/config.yaml").code == Some(0);
    clone.cut_power();
    move_to(w2, 22);
    w2.sh("systemctl restart kubelet joinwright-agent");
    admin.connect_pods(&cluster.hosts.each_ref());
    let is_named = ["a live machine holds the name w2", "another running machine"]
        .iter()
        .any(|text| ran.stderr.contains(text));
    assert!(ran.code == Some(1) && is_named && is_untouched, "{ran}");

    let (clone, node) = (fresh(cluster.lab, "clone", 32), || {
        admin.sh("kubectl get node w2 -o 'jsonpath={.metadata.uid}'")
    });
    let before = node();
    join_as(&clone, w2);
    w2.wait_until_it_fails("identity.lease");
    w2.check("--only identity.lease")
        .finds("identity.lease", Fail, &["something else renews the lease of w2"]);
    w2.logs("journalctl -u kubelet", &["identity.shared-lease"]);
    clone.agent("reset --yes").exits(0).says("The Node w2 stays");
    clone.sh("test ! -e /etc/kubernetes/kubelet.conf");
    assert_eq!(clone.state_of_unit("kubelet"), "inactive");
    clone.cut_power();
    assert_eq!(node(), before);
    // Or the next test would wait minutes for the clone to be forgotten.
    w2.sh("journalctl --rotate --vacuum-time=1ms; systemctl restart kubelet");
    cluster
        .hosts
        .iter()
        .for_each(|host| drop(host.sh("systemctl restart joinwright-agent")));
    w2.check_when_settled().allowing(MACHINE).is_clean();
}
