//! Tests the agent on nodes that have joined, and on hosts where it has no bundle or does not run as root.
//!
//! A *spare* is a newly installed worker that is in the cluster file, but has not joined. The checks run with
//! `--skip peer`, because the `peer` checks contact the agent's service on other hosts, and these hosts do not run it.
//! `allowing` lets the named checks warn or be skipped, but not fail.

use joinwright_model::report::Phase;
use joinwright_model::report::Status::{Fail, Pass, Unknown};
use joinwright_tests::{CheckRun, Host, Lab, MACHINE_DEPENDENT_CHECKS};

use crate::cluster;

/// A prefix that runs a command as if no bundle had ever been applied. A private mount hides the agent's state.
const WITHOUT_BUNDLE: &str = "unshare -m sh -c 'mount -t tmpfs tmpfs /var/lib/joinwright && exec \"$@\"' -";
/// A prefix that runs a command as the user nobody.
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// The checks that compare the host with its bundle, and so are skipped without one.
const CHECKS_THAT_NEED_A_BUNDLE: &[&str] = &[
    "cluster.nodes",
    "drift",
    "etcd.snapshots",
    "firewall.etcd-exposure",
    "firewall.node-ports",
    "identity.clone",
    "join.token",
    "pki.unneeded",
];
/// The checks that depend on the CNI. Without a bundle, the agent does not recognise the lab's pod network.
const CHECKS_THAT_NEED_THE_CNI: &[&str] = &["kernel.bridge-netfilter", "network.manager"];

#[test]
fn pods_reach_each_other_in_a_cluster_with_kubeadms_own_cas() {
    let cluster = cluster::exclusive();

    // This PEM header shows that kubeadm generated the key, and not `render`.
    let key_header = cluster.cp1.sh("head -1 /etc/kubernetes/pki/ca.key");
    assert!(key_header.contains("RSA PRIVATE KEY"));

    cluster.admin.assert_pods_talk(&cluster.w1, &cluster.cp1);
}

#[test]
fn without_a_bundle_the_agent_discovers_a_joined_nodes_settings() {
    let cluster = cluster::shared();
    let allowed = [
        MACHINE_DEPENDENT_CHECKS,
        CHECKS_THAT_NEED_A_BUNDLE,
        CHECKS_THAT_NEED_THE_CNI,
    ]
    .concat();

    // On a control plane, the agent finds the role and etcd, so the etcd commands work too.
    let cp1 = &cluster.cp1;
    let checked = cp1
        .check_with_wrapper(WITHOUT_BUNDLE, "--skip peer")
        .allowing(&allowed)
        .assert_clean()
        .assert_finding("host.discovery", Pass, &["control-plane", "https://127.0.0.1:2379"])
        .assert_finding("etcd.members", Pass, &["3 members"]);
    assert_eq!(checked.report.phase, Phase::PostJoin);

    let etcd_command = format!("{WITHOUT_BUNDLE} joinwright-agent etcd");
    cp1.run(&format!("{etcd_command} status"))
        .exits(0)
        .prints("3 of 3 voters live");
    cp1.run(&format!("{etcd_command} snapshot --dir /root/snapshots"))
        .exits(0);

    // On a worker, it finds the role and the API endpoint, but no etcd.
    let w1 = &cluster.w1;
    w1.agent("etcd status").exits(2).prints("cannot find an etcd endpoint");
    w1.check_with_wrapper(WITHOUT_BUNDLE, "--skip peer")
        .allowing(&allowed)
        // Only a control plane's manifests name the subnets.
        .allowing(&["network.subnets"])
        .assert_clean()
        .assert_finding(
            "host.discovery",
            Pass,
            &["w1 is checked as worker", "api.lab.test:6443"],
        )
        .assert_finding("identity.unique", Pass, &[]);
}

#[test]
fn without_a_bundle_flags_give_a_new_hosts_role_cni_and_endpoint() {
    let cluster = cluster::shared();
    let host = cluster.spare();

    // Without a bundle the host keeps the name debian. Make that name and the API endpoint resolve.
    host.sh(r#"echo 127.0.0.1 localhost >/etc/hosts
               echo 10.77.0.10 api.lab.test >>/etc/hosts
               echo "$(hostname -I | cut -d' ' -f1) debian" >>/etc/hosts"#);

    host.check("--role master --cni flannel --endpoint api.lab.test")
        .assert_finding("kernel.ip-forward", Fail, &["now and after a reboot"])
        .assert_finding("runtime.version-skew", Pass, &["the live cluster's 1.34.3"])
        .assert_finding("join.ports-free", Pass, &["6443/tcp", "8472/udp"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .allowing(CHECKS_THAT_NEED_A_BUNDLE)
        // Before the join, only a bundle gives the host an address, certificates and access to the cluster.
        .allowing(&[
            "identity.address",
            "identity.unique",
            "join.ca",
            "network.subnets",
            "peer",
            "pki",
        ])
        .assert_only_problems(&["kernel.ip-forward"]);
}

#[test]
fn without_root_checks_that_lack_access_are_unknown_and_none_fails() {
    let cluster = cluster::shared();
    for prefix in [AS_NOBODY.to_owned(), format!("{WITHOUT_BUNDLE} {AS_NOBODY}")] {
        let checked = cluster
            .cp1
            .check_with_wrapper(&prefix, "--skip peer")
            .assert_finding("kernel.ip-forward", Pass, &[])
            .assert_finding("runtime.cri", Unknown, &["Permission denied", "Run it as root"])
            .allowing(MACHINE_DEPENDENT_CHECKS);
        // The exit code 3 means that a result is unknown, and none failed.
        assert_eq!(checked.code, Some(3), "{checked}");
        assert!(checked.problems().all(|finding| finding.status == Unknown), "{checked}");
    }
}

#[test]
fn a_joined_nodes_missing_or_damaged_files_are_reported() {
    let cluster = cluster::shared();

    check_with_changed_files(&cluster.cp1, "rm pki/apiserver.crt").assert_finding(
        "pki.validity",
        Fail,
        &["apiserver.crt is unusable: there is no such file"],
    );

    // With an empty kubelet.conf, the node still counts as joined.
    let checked = check_with_changed_files(&cluster.cp1, ": >kubelet.conf");
    assert_eq!(checked.report.phase, Phase::PostJoin, "{checked}");
    assert!(checked.to_string().contains("kubelet.conf is damaged"), "{checked}");
}

/// Runs the checks on a private copy of /etc/kubernetes, after running the shell command `change` in that copy.
fn check_with_changed_files(host: &Host<'_>, change: &str) -> CheckRun {
    let prefix = format!(
        r#"unshare -m sh -ec '
             cp -a /etc/kubernetes /run/copy
             mount --bind /run/copy /etc/kubernetes
             cd /etc/kubernetes
             {change}
             exec "$@"' -"#
    );
    let checked = host.check_with_wrapper(&prefix, "--skip peer");
    host.sh("rm -r /run/copy");
    checked
}

#[test]
fn a_proxy_in_the_environment_is_never_used() {
    let cluster = cluster::shared();
    let with_dead_proxy = "env HTTPS_PROXY=http://127.0.0.1:9 ALL_PROXY=http://127.0.0.1:9";
    cluster
        .cp1
        .check_with_wrapper(with_dead_proxy, "--skip peer")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        // The spare nodes never join.
        .allowing(&["cluster.nodes"])
        .assert_clean();
}

/// Neither `rollback` nor `apply` may disrupt a joined node, unless the administrator asks for a restart.
#[test]
fn a_joined_node_is_left_running() {
    let cluster = cluster::exclusive();
    let w1 = &cluster.w1;

    let state_before = w1.dump_state();
    w1.agent("rollback").exits(1).prints("this host has joined");
    assert_bundles_for_another_cluster_or_name_are_refused(cluster.lab, w1);
    assert_eq!(w1.dump_state(), state_before);

    assert_containerd_is_restarted_only_on_request(w1);
}

fn assert_bundles_for_another_cluster_or_name_are_refused(lab: &Lab, w1: &Host<'_>) {
    // The folder `foreign` gets new secrets, which makes it another cluster. The folder `renamed` keeps the secrets,
    // and renames w1 to w9.
    lab.write("foreign/cluster.yaml", cluster::file());
    lab.write("renamed/cluster.yaml", cluster::file().replace("name: w1", "name: w9"));
    lab.run("cp", &["-r", "secrets", "cluster.lock", "renamed"]).exits(0);

    for (folder, node, reason) in [
        ("foreign", "w1", "has joined another cluster"),
        ("renamed", "w9", "would rename it to w9"),
    ] {
        lab.joinwright(&["render", &format!("{folder}/cluster.yaml")]).exits(0);
        w1.agent(&format!("apply /lab/share/{folder}/out/nodes/{node}"))
            .exits(1)
            .prints(reason);
    }
}

/// Gives containerd the wrong cgroup driver, and asserts that `apply` restarts it only with `--restart-runtime`.
fn assert_containerd_is_restarted_only_on_request(w1: &Host<'_>) {
    let containerd_pid = || w1.sh("systemctl show --value -p MainPID containerd");
    w1.sh(
        "sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' /etc/containerd/config.toml
         systemctl restart containerd",
    );
    let pid_before = containerd_pid();

    w1.agent(&format!("apply {}", w1.bundle()))
        .exits(0)
        .prints("--restart-runtime");
    assert_eq!(containerd_pid(), pid_before);

    w1.agent(&format!("apply {} --restart-runtime", w1.bundle()))
        .exits(0)
        .prints("restart containerd");
    w1.check_when_settled_with("--skip peer")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}
