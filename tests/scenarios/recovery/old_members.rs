//! Restores beside hosts that are still alive: members with the old data, and a worker that the snapshot lacks.

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_tests::five_nodes::{STACKED, WORKER, boot_with_images, cluster_id};
use joinwright_tests::{ENDPOINT, Host, Lab, cluster_file, in_parallel};

use crate::cluster::{Cluster, SNAPSHOT, SYSTEMD, cut_at, new_lab, reinstall};

#[test]
fn with_stacked_etcd() {
    restore_beside_an_old_quorum(STACKED);
}

#[test]
fn with_systemd_etcd() {
    restore_beside_an_old_quorum(SYSTEMD);
}

/// Two members are only cut off, and keep the old data and a quorum while the third is restored.
fn restore_beside_an_old_quorum(roles: &str) {
    let lab = new_lab(roles);
    let cluster = Cluster::bootstrap(&lab, roles);
    let [cp1, cp2, cp3, w1] = &cluster.nodes;
    cluster.write_after_snapshot();
    cluster.prepare_for_restore(cp1, "etcdutl");
    let restore = format!("etcd restore {SNAPSHOT} --yes");

    // Cut off from the other members alone, cp1 still sees that the cluster works.
    cp1.sh("nft 'table inet cut { chain input { type filter hook input priority -5
              ip saddr { 10.77.0.12, 10.77.0.13 } drop; }; }'");
    cp1.wait_until_check_fails("etcd.leader");
    cp1.wait_until(&format!(
        "(joinwright-agent {restore} --dry-run || true) 2>&1 | grep 'an API server is ready'"
    ));

    lab.on_switch("ip link add br1 up type bridge; ip link set v-cp2 master br1; ip link set v-cp3 master br1");
    cp1.sh("nft delete table inet cut");
    cp1.agent(&restore).exits(0).prints("they can form a quorum");
    cluster.assert_is_as_in_snapshot();
    cp1.check("--only etcd.members")
        .assert_finding("etcd.members", Warn, &["cp2 has not joined the restored etcd"]);
    cp2.check("--only etcd.reachable")
        .assert_finding("etcd.reachable", Fail, &["cp1"]);

    // As docs/recovery.md advises, the old control planes stay out of the load balancer.
    cluster
        .admin
        .sh("nft 'table inet cut { chain output { type filter hook output priority 0
                        ip daddr { 10.77.0.12, 10.77.0.13 } tcp dport 6443 reject with tcp reset; }; }'");
    lab.on_switch("ip link set v-cp2 master br0; ip link set v-cp3 master br0");
    for host in [cp1, cp2] {
        // The journal has only the first failing run, which may have reached just one of the other members.
        host.wait_until("journalctl -u joinwright-agent | grep 'from before the restore has a quorum on cp'");
        host.wait_until("(joinwright-agent check --only etcd.cluster-id || true) | grep 'a quorum on cp2 and cp3'");
    }

    let repair = format!("joinwright-agent bootstrap {} --repair", cp2.bundle());
    // A number is a step of the join. The third member still runs meanwhile, without a quorum.
    cut_at(cp2, &repair, &["etcd stopped", "1", "1"]);
    if roles == STACKED {
        cp2.sh(&repair);
    } else {
        cp2.sh(&format!("systemd-run -u repair /lab/share/bin/{repair}"));
        cp2.wait_until("journalctl -u repair | grep 'the API servers stall'");
    }
    cp1.check("--only etcd.cluster-id")
        .assert_finding("etcd.cluster-id", Fail, &["still runs on cp3"]);
    let kube_proxy = cp3.sh("pgrep -x kube-proxy");
    cp3.bootstrap("--repair").exits(0).prints("moved the old data");
    assert_eq!(cp3.sh("pgrep -x kube-proxy"), kube_proxy);
    for host in [cp2, cp3] {
        host.bootstrap("--repair").exits(0).prints("No change");
    }
    cluster.admin.sh("nft delete table inet cut");
    w1.bootstrap("--repair").exits(0).prints("No change");
    cluster.assert_is_whole();
}

#[test]
fn separate_etcd_hosts_and_a_worker_that_joined_after_the_snapshot() {
    let nodes = [("e1", 1, "roles: etcd"), ("cp1", 11, STACKED), ("w1", 21, WORKER)];
    let lab = Lab::with_cluster_file(&cluster_file(&nodes));
    let admin = lab.boot_load_balancer(&[11]);
    let [e1, cp1, w1] = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));
    in_parallel(&[&e1, &cp1], |host| host.bootstrap("").exits(0));
    let id = cluster_id(&admin);
    admin.wait_until("kubectl -n kube-system get configmap kube-root-ca.crt");
    let snapshot = e1.sh("joinwright-agent etcd snapshot >&2; base64 /var/lib/joinwright/snapshots/*.db");
    lab.write("snapshot.base64", snapshot);
    w1.bootstrap("").exits(0);

    e1.reinstall();
    reinstall(&cp1);
    e1.sh("base64 -d /lab/share/snapshot.base64 >/root/snapshot.db");
    cp1.bootstrap("--restore /none").exits(2).prints("no etcd member");
    e1.bootstrap("--restore /root/snapshot.db").exits(0);
    cp1.bootstrap("--repair").exits(0).prints("on the restored etcd");
    assert_eq!(cluster_id(&admin), id);

    admin.run("kubectl get node w1").exits(1).prints("NotFound");
    w1.bootstrap("--repair").exits(0).prints("registers its Node again");
    admin.sh("kubectl get node w1");
}

#[test]
fn a_founder_that_has_started_empty_and_a_member_without_data_behind_a_virtual_address() {
    let nodes = [("cp1", 11, STACKED), ("cp2", 12, STACKED)];
    let lab = Lab::with_cluster_file(&cluster_file(&nodes).replace(ENDPOINT, "10.77.0.100:6443, virtualIP: true"));
    let hosts = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));
    in_parallel(&hosts, |host| host.bootstrap("").exits(0));
    let [cp1, cp2] = &hosts;
    let read_id =
        "kubectl --kubeconfig /etc/kubernetes/admin.conf get namespace kube-system -o 'jsonpath={.metadata.uid}'";
    let id = cp1.wait_until(read_id);
    lab.write(
        "snapshot.base64",
        cp2.sh("joinwright-agent etcd snapshot >&2; base64 /var/lib/joinwright/snapshots/*.db"),
    );

    for host in &hosts {
        host.sh("systemctl stop kubelet; pkill -KILL -x etcd; rm -r /var/lib/etcd/member");
    }
    in_parallel(&hosts, Host::reboot);
    cp2.sh("base64 -d /lab/share/snapshot.base64 >/root/snapshot.db");
    let restore = "joinwright-agent etcd restore /root/snapshot.db";
    let refusal = cp2.wait_until(&format!(
        "({restore} --dry-run || true) 2>&1 | grep -A2 'started again without its data'"
    ));
    cp1.sh(refusal.split('`').nth(1).unwrap());
    cp1.wait_until("! pgrep -x etcd");
    cp2.sh(&format!("{restore} --yes"));
    cp1.bootstrap("--repair").exits(0);
    assert_eq!(cp1.wait_until(read_id), id);
    cp1.wait_until("joinwright-agent etcd status | grep '2 of 2 voters live'");

    cp1.cut_power();
    reinstall(cp2);
    cp2.sh("base64 -d /lab/share/snapshot.base64 >/root/snapshot.db");
    cp2.bootstrap("--restore /root/snapshot.db").exits(0);
    assert_eq!(cp2.wait_until(read_id), id);
}

#[test]
fn hosts_that_run_repair_first_wait_for_the_restore_and_initialise_nothing() {
    let nodes = [("cp1", 11, STACKED), ("cp2", 12, STACKED)];
    let lab = Lab::with_cluster_file(&cluster_file(&nodes));
    let admin = lab.boot_load_balancer(&[11, 12]);
    let hosts = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));
    in_parallel(&hosts, |host| host.bootstrap("").exits(0));
    let id = cluster_id(&admin);
    let [founder, cp2] = &hosts;
    lab.write(
        "snapshot.base64",
        cp2.sh("joinwright-agent etcd snapshot >&2; base64 /var/lib/joinwright/snapshots/*.db"),
    );

    in_parallel(&hosts, reinstall);
    cp2.sh("base64 -d /lab/share/snapshot.base64 >/root/snapshot.db");
    std::thread::scope(|scope| {
        let repair = scope.spawn(|| founder.bootstrap("--repair"));
        founder.wait_until("journalctl -t joinwright-agent | grep 'cannot tell whether a cluster exists'");
        cp2.bootstrap("--restore /root/snapshot.db").exits(0);
        repair
            .join()
            .unwrap()
            .exits(0)
            .prints("joined the cluster with `kubeadm join`");
    });
    assert_eq!(cluster_id(&admin), id);
}
