//! Tests `bootstrap` on a routed network, where connections to a dead node time out instead of failing at once.
//!
//! The same cluster then serves to test the advice for a changed kubelet setting.
//!
//! `bootstrap` exits with 3 if it is still waiting at its timeout.

use joinwright_model::report::Status::{Pass, Warn};
use joinwright_tests::five_nodes::{apply_and_wait_for_service, boot_with_images};
use joinwright_tests::{Host, INCOMPLETE_CLUSTER_CHECKS, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, in_parallel};

use crate::WITH_SYSTEMD_ETCD;

/// Asserts that the report of the host's last `bootstrap` has a warning that contains `text`.
#[track_caller]
fn assert_bootstrap_warned(host: &Host<'_>, text: &str) {
    let result = host.bootstrap_result();
    let findings = result["report"]["findings"].as_array().unwrap();
    let has_warning = findings
        .iter()
        .any(|finding| finding["status"] == "warn" && finding.to_string().contains(text));
    assert!(has_warning, "{result}");
}

#[test]
fn bootstrap_waits_for_the_load_balancer_but_not_for_a_dead_peer() {
    // Each node is its name, the last byte of its address, and its other keys in the cluster file.
    let nodes = [
        ("cp1", 11, WITH_SYSTEMD_ETCD),
        ("cp2", 12, WITH_SYSTEMD_ETCD),
        ("cp3", 13, WITH_SYSTEMD_ETCD),
        ("w1", 21, "roles: worker, kubeletConfiguration: {maxPods: 42}"),
    ];
    let file = cluster_file(&nodes);
    let lab = Lab::with_cluster_file(&file);
    lab.route_between_hosts();
    // The load balancer's host also has the administrator's kubeconfig.
    let admin = lab.boot_load_balancer(&[11, 12, 13]);
    let hosts = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));

    init_waits_for_the_load_balancer(&admin, &hosts[..3]);
    a_dead_control_plane_is_only_a_warning(&admin, &hosts);
    a_stopped_etcd_member_holds_up_only_its_own_host(&hosts);
    let file = file.replace("imageGCHighThresholdPercent: 100", "imageGCHighThresholdPercent: 99");
    following_the_advice_loses_no_setting(&lab, &hosts, &file);
    the_uploaded_settings_keep_coredns_disabled(&hosts[0]);
}

/// The control planes start while the load balancer is stopped. cp1 must report that before it runs kubeadm.
fn init_waits_for_the_load_balancer(admin: &Host<'_>, control_planes: &[Host<'_>]) {
    let cp1 = &control_planes[0];
    admin.sh("systemctl stop haproxy");

    std::thread::scope(|scope| {
        let bootstraps = scope.spawn(|| in_parallel(control_planes, |host| host.bootstrap("")));

        // Wait for whichever cp1 logs first: the advice to start the load balancer, or a line of kubeadm's output.
        // The exit code 141 means that journalctl got SIGPIPE, because grep stopped at its first match.
        let first_match = cp1.wait_until(
            "journalctl -t joinwright-agent -o cat | grep -m1 -E 'Start the load balancer|^kubeadm:' || test $? = 141",
        );
        admin.sh("systemctl start haproxy");
        assert!(first_match.contains("nothing listens at the endpoint"), "{first_match}");

        for ran in bootstraps.join().unwrap() {
            ran.exits(0);
        }
    });
}

/// While cp3 is off, w1 joins and cp1 runs `bootstrap` again. Both succeed, and warn about cp3.
fn a_dead_control_plane_is_only_a_warning(admin: &Host<'_>, hosts: &[Host<'_>; 4]) {
    let [cp1, _, cp3, w1] = hosts;
    cp3.cut_power();

    // This confirms that the network really gives no answer for cp3.
    let connection = cp1.run("socat /dev/null TCP:10.77.0.13:22,connect-timeout=4").exits(1);
    assert!(connection.stderr.contains("timed out"), "{connection}");

    admin.wait_until("kubectl get node cp1");
    w1.bootstrap("--timeout 4m").exits(0);
    assert_bootstrap_warned(w1, "cp3");
    cp1.bootstrap("--timeout 1m").exits(0);
    assert_bootstrap_warned(cp1, "cp3");

    cp3.reboot();
    cp1.wait_until("joinwright-agent etcd status | grep '3 of 3 voters live'");
}

/// While etcd is stopped on cp2, cp1 only warns. cp2 waits, because it needs its own member.
fn a_stopped_etcd_member_holds_up_only_its_own_host(hosts: &[Host<'_>; 4]) {
    let [cp1, cp2, ..] = hosts;
    cp2.sh("systemctl stop etcd");

    cp1.bootstrap("--timeout 1m").exits(0);
    assert_bootstrap_warned(cp1, "etcd on cp2 does not answer");
    cp2.bootstrap("--timeout 1s")
        .exits(3)
        .prints("etcd on cp2 does not answer");

    cp2.sh("systemctl start etcd");
}

/// A kubelet setting changes for all nodes. `converge` has to roll it out, and w1 has to keep its own `maxPods`.
fn following_the_advice_loses_no_setting(lab: &Lab, hosts: &[Host<'_>; 4], file: &str) {
    let [cp1, _, _, w1] = hosts;
    lab.render(file);
    in_parallel(hosts, apply_and_wait_for_service);
    cp1.check("--only drift.settings").assert_finding(
        "drift.settings",
        Warn,
        &["imageGCHighThresholdPercent", "converge"],
    );
    in_parallel(&hosts[..3], |host| host.agent("converge").exits(0));

    // A node that is left out of the rollout says so itself.
    w1.check("--only drift").assert_finding(
        "drift.kubelet",
        Warn,
        &["differs in imageGCHighThresholdPercent", "converge"],
    );
    w1.agent("converge").exits(0);
    for (host, expected_max_pods) in [(cp1, None), (w1, Some("maxPods: 42"))] {
        let config = host.sh("cat /var/lib/kubelet/config.yaml");
        assert!(config.contains("imageGCHighThresholdPercent: 99"), "{config}");
        let max_pods = config.lines().find(|line| line.starts_with("maxPods"));
        assert_eq!(max_pods, expected_max_pods);
    }
    assert_warns_until_the_kubelet_restarts(w1);
}

fn assert_warns_until_the_kubelet_restarts(host: &Host<'_>) {
    // A file that is written in the kubelet's first seconds counts as read.
    host.wait_until(
        "touch /var/lib/kubelet/config.yaml
         (joinwright-agent check --only drift.kubelet || true) | grep 'written since the kubelet started'",
    );
    host.sh("systemctl restart kubelet");
    host.check_when_settled_with("--only drift.kubelet").assert_clean();
}

/// The cluster file skips CoreDNS. With the bundle's settings uploaded, `kubeadm upgrade` does not install it either.
fn the_uploaded_settings_keep_coredns_disabled(cp1: &Host<'_>) {
    cp1.sh(
        "kubeadm init phase upload-config kubeadm --config /etc/joinwright/kubeadm-settings.yaml
         kubeadm upgrade node phase addon coredns",
    );
    let deployments = cp1.sh("kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get deployments -o name");
    assert_eq!(deployments, "");

    cp1.check_when_settled()
        .assert_finding("drift.settings", Pass, &[])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .allowing(INCOMPLETE_CLUSTER_CHECKS)
        .assert_clean();
}
