//! Nodes that have joined.

use joinwright_model::report::Phase;
use joinwright_model::report::Status::{Fail, Pass, Unknown};
use joinwright_tests::MACHINE;

use crate::formation;

/// Runs the command that follows as if no bundle had ever been applied.
const WITHOUT_BUNDLE: &str = "unshare -m sh -c 'mount -t tmpfs tmpfs /var/lib/joinwright && exec \"$@\"' -";
/// These compare the host with its bundle.
const NEED_A_BUNDLE: &[&str] = &[
    "cluster.nodes",
    "drift",
    "etcd.snapshots",
    "firewall.etcd-exposure",
    "identity.clone",
    "join.token",
    "pki.unneeded",
];
/// The lab's pod network is none that the agent knows.
const NEED_THE_CNI: &[&str] = &["kernel.bridge-netfilter", "network.manager"];
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[test]
fn pods_talk_across_nodes_under_kubeadms_own_cas() {
    let cluster = formation::alone();
    assert!(
        cluster
            .cp1
            .sh("head -1 /etc/kubernetes/pki/ca.key")
            .contains("RSA PRIVATE KEY")
    );
    cluster.admin.assert_pods_talk(&cluster.w1, &cluster.cp1);
}

#[test]
fn without_a_bundle_the_host_shows_what_it_is() {
    let cluster = formation::shared();
    let allowed = [MACHINE, NEED_A_BUNDLE, NEED_THE_CNI].concat();
    let checked = cluster
        .cp1
        .check_with(WITHOUT_BUNDLE, "--skip peer")
        .allowing(&allowed)
        .is_clean();
    let checked = checked
        .finds("host.discovery", Pass, &["control-plane", "https://127.0.0.1:2379"])
        .finds("etcd.members", Pass, &["3 members"]);
    assert_eq!(checked.report.phase, Phase::PostJoin);
    cluster
        .cp1
        .run(&format!("{WITHOUT_BUNDLE} joinwright-agent etcd status"))
        .exits(0)
        .says("3 of 3 voters live");
    cluster
        .cp1
        .run(&format!(
            "{WITHOUT_BUNDLE} joinwright-agent etcd snapshot --dir /root/snapshots"
        ))
        .exits(0);
    cluster
        .w1
        .agent("etcd status")
        .exits(2)
        .says("cannot find an etcd endpoint");
    // Only a control plane's manifests name the subnets.
    let worker = cluster
        .w1
        .check_with(WITHOUT_BUNDLE, "--skip peer")
        .allowing(&allowed)
        .allowing(&["network.subnets"])
        .is_clean();
    worker
        .finds("host.discovery", Pass, &["w1 is judged as worker", "api.lab.test:6443"])
        .finds("identity.unique", Pass, &[]);
}

#[test]
fn without_a_bundle_flags_say_what_the_host_is_to_become() {
    let cluster = formation::shared();
    let host = cluster.spare();
    host.sh("echo 127.0.0.1 localhost >/etc/hosts; echo 10.77.0.10 api.lab.test >>/etc/hosts; echo \"$(hostname -I | cut -d' ' -f1) debian\" >>/etc/hosts");
    host.check("--role master --cni flannel --endpoint api.lab.test")
        .finds("kernel.ip-forward", Fail, &["now and after a reboot"])
        .finds("runtime.version-skew", Pass, &["the live cluster's 1.34.3"])
        .finds("join.ports-free", Pass, &["6443/tcp", "8472/udp"])
        .allowing(MACHINE)
        .allowing(NEED_A_BUNDLE)
        // Before the join, only a bundle gives the host an address, certificates and a way into the cluster.
        .allowing(&[
            "identity.address",
            "identity.unique",
            "join.ca",
            "network.subnets",
            "peer",
            "pki",
        ])
        .only(&["kernel.ip-forward"]);
}

#[test]
fn without_root_nothing_fails_and_the_gaps_are_named() {
    let cluster = formation::shared();
    for prefix in [AS_NOBODY.to_owned(), format!("{WITHOUT_BUNDLE} {AS_NOBODY}")] {
        let checked = cluster
            .cp1
            .check_with(&prefix, "--skip peer")
            .finds("kernel.ip-forward", Pass, &[]);
        let checked = checked
            .finds("runtime.cri", Unknown, &["Permission denied", "Run it as root"])
            .allowing(MACHINE);
        assert!(
            checked.code == Some(3) && checked.problems().all(|finding| finding.status == Unknown),
            "{checked}"
        );
    }
}

#[test]
fn a_joined_nodes_lost_or_damaged_files_are_named() {
    let cluster = formation::shared();
    let seeing = |change: &str| {
        let script = format!(
            "cp -a /etc/kubernetes /run/copy; mount --bind /run/copy /etc/kubernetes; cd /etc/kubernetes; {change}"
        );
        let checked = cluster
            .cp1
            .check_with(&format!("unshare -m sh -ec '{script}; exec \"$@\"' -"), "--skip peer");
        cluster.cp1.sh("rm -r /run/copy");
        checked
    };
    seeing("rm pki/apiserver.crt").finds(
        "pki.validity",
        Fail,
        &["apiserver.crt is unusable: there is no such file"],
    );
    let checked = seeing(": >kubelet.conf");
    assert!(
        checked.report.phase == Phase::PostJoin && checked.to_string().contains("kubelet.conf is damaged"),
        "{checked}"
    );
}

#[test]
fn a_proxy_in_the_environment_is_never_used() {
    let cluster = formation::shared();
    cluster
        .cp1
        .check_with(
            "env HTTPS_PROXY=http://127.0.0.1:9 ALL_PROXY=http://127.0.0.1:9",
            "--skip peer",
        )
        .allowing(MACHINE)
        // The spare nodes never join.
        .allowing(&["cluster.nodes"])
        .is_clean();
}

#[test]
fn a_joined_node_is_left_running() {
    let cluster = formation::alone();
    let (lab, w1) = (cluster.lab, &cluster.w1);
    let before = w1.state();
    w1.agent("rollback").exits(1).says("this host has joined");

    lab.write("foreign/cluster.yaml", formation::file());
    lab.write(
        "renamed/cluster.yaml",
        formation::file().replace("name: w1", "name: w9"),
    );
    lab.run("cp", &["-r", "secrets", "cluster.lock", "renamed"]).exits(0);
    for (folder, node, reason) in [
        ("foreign", "w1", "has joined another cluster"),
        ("renamed", "w9", "would rename it to w9"),
    ] {
        lab.joinwright(&["render", &format!("{folder}/cluster.yaml")]).exits(0);
        w1.agent(&format!("apply /lab/share/{folder}/out/nodes/{node}"))
            .exits(1)
            .says(reason);
    }
    assert_eq!(w1.state(), before);

    let runtime = || w1.sh("systemctl show --value -p MainPID containerd");
    w1.sh("sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' /etc/containerd/config.toml; systemctl restart containerd");
    let wrong = runtime();
    w1.agent(&format!("apply {}", w1.bundle()))
        .exits(0)
        .says("--restart-runtime");
    assert_eq!(runtime(), wrong);
    w1.agent(&format!("apply {} --restart-runtime", w1.bundle()))
        .exits(0)
        .says("restart containerd");
    w1.check_when_settled_with("--skip peer").allowing(MACHINE).is_clean();
}
