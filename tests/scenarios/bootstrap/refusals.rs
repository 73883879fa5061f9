//! What stops `bootstrap` before it changes the cluster.

use joinwright_tests::five_nodes::*;
use joinwright_tests::{Lab, cluster_file};

#[test]
fn what_waiting_cannot_mend_stops_it_before_kubeadm() {
    let lab = Lab::rendering(&cluster_file(&[("cp1", 11, STACKED), ("w1", 21, WORKER)]));
    let w1 = lab.boot("w1", 21);
    let ends = |arguments: &str, code, outcome: &str, stage: &str, cause: &str| {
        w1.agent(&format!("bootstrap {arguments}")).exits(code).says(cause);
        let result = w1.result();
        assert!(
            result["outcome"] == outcome && result["exitCode"] == code && result["stage"] == stage,
            "{result}"
        );
    };
    ends("/no/such", 2, "failed", "bundle", "no node.json");
    ends("/lab/share/out/nodes/cp1", 1, "failed", "apply", "This host is w1");
    w1.sh("mkdir -p /etc/kubernetes; touch /etc/kubernetes/kubelet.conf");
    ends(&w1.bundle(), 1, "failed", "host", "join.leftovers");
    w1.sh("rm /etc/kubernetes/kubelet.conf");
    ends(
        &format!("{} --timeout 1s", w1.bundle()),
        3,
        "timed-out",
        "kubeadm",
        "cp1's agent: down",
    );
    w1.sh("test ! -e /var/lib/kubelet/config.yaml");

    // The only control plane has no peer to wait for, but a worker may have joined without an agent.
    let cp1 = lab.boot("cp1", 11);
    w1.sh("systemctl stop joinwright-agent; systemd-run --unit listener socat TCP-LISTEN:10250,fork /dev/null");
    w1.wait_until("ss -Hltn sport = 10250 | grep .");
    cp1.bootstrap("--timeout 1s").exits(3).says("its kubelet is running");

    // Cut off early in `kubeadm init`, it finds that a cluster has been founded meanwhile.
    w1.sh("systemctl stop listener; systemctl start joinwright-agent");
    lab.balancer(&[11]);
    cp1.import_images();
    cp1.run(&format!(
        "JOINWRIGHT_FAIL_AT=[etcd] joinwright-agent bootstrap {}",
        cp1.bundle()
    ))
    .says("[kubeconfig]");
    pretend_to_have_joined(&w1);
    cp1.wait_until("(pgrep -x kubeadm || echo exit $?) | grep -x 'exit 1'");
    cp1.bootstrap("--timeout 1s --found")
        .exits(3)
        .says("w1 has joined it")
        .says("reset --local");
    cp1.sh("install -D /dev/null /var/lib/etcd/member/wal/0-0.wal");
    cp1.agent("reset --yes").exits(1).says("--local");
    cp1.agent("reset --local --yes").exits(0).says("move etcd's data");
}

#[test]
fn etcd_is_founded_only_on_everyones_word() {
    let nodes = [
        ("e1", 1, "roles: etcd"),
        ("e2", 2, "roles: etcd"),
        ("cp1", 11, STACKED),
        ("w1", 21, WORKER),
    ];
    let lab = Lab::rendering(&cluster_file(&nodes));
    let [e1, e2, cp1, w1] = nodes.map(|(name, number, _)| lab.boot(name, number));
    e1.bootstrap("--timeout 1s")
        .exits(3)
        .says("cannot tell whether a cluster exists")
        .says("--found");
    for host in [&e2, &cp1, &w1] {
        host.apply();
        host.serve();
    }
    // A worker that has joined, and that a host with only etcd does not know of.
    pretend_to_have_joined(&w1);
    e1.bootstrap("--timeout 1s --found")
        .exits(3)
        .says("the cluster exists")
        .says("w1 has joined it");
    assert_eq!(e1.sh("ls /var/lib/etcd-data"), "");
    w1.sh("rm /etc/kubernetes/kubelet.conf");

    e1.bootstrap("--timeout 1s").exits(3).says("started etcd");
    e2.bootstrap("").exits(0);
    e1.bootstrap("").exits(0);
    e2.reinstall();
    e2.bootstrap("--timeout 1s --found").exits(3);
    assert_eq!(e2.sh("ls /var/lib/etcd-data"), "");
}

#[test]
fn reset_leaves_what_is_not_kubeadms() {
    let lab = Lab::default();
    let host = lab.boot("other", 1);
    host.sh("ip link add cni0 type bridge");
    host.agent("reset --yes").exits(0).says("No change");

    host.sh(r"install -D /dev/null /var/lib/kubelet/config.yaml
              printf '%s\n' [Service] 'ExecStart=etcd --key-file /etc/kubernetes/pki/etcd/server.key' [Install] WantedBy=basic.target \
                >/etc/systemd/system/etcd.service; systemctl enable etcd");
    host.agent("reset --yes")
        .exits(1)
        .says("etcd.service uses /etc/kubernetes/pki/etcd/server.key");
    host.sh("ip link show cni0");
}
