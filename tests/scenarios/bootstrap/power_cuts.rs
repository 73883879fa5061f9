//! Tests that `bootstrap` resumes after a power cut at each of its stages, and at kubeadm's phases.

use joinwright_model::report::Status::Pass;
use joinwright_tests::five_nodes::{STACKED, WORKER, boot_with_images};
use joinwright_tests::{Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file};

use crate::{WITH_SYSTEMD_ETCD, bootstrap_command_killed_at};

/// Cuts the power at each of the space-separated `steps` in turn, and asserts that `bootstrap` then finishes.
/// A step in brackets is a phase of kubeadm.
fn bootstrap_with_power_cuts(host: &Host<'_>, steps: &str) {
    for step in steps.split(' ') {
        // `bootstrap` kills itself at the step, and the reboot then kills everything else.
        let command = bootstrap_command_killed_at(host, step);
        // `; exit` keeps bash from replacing itself with the command, so the kill shows as an exit code.
        let ran = host.run(&format!("{command}; exit"));
        host.reboot();

        // 0 to 3 are the exit codes of a `bootstrap` that was not killed.
        let ended_by_itself = matches!(ran.code, Some(0..=3));
        assert!(!ended_by_itself, "bootstrap never reached {step}: {ran}");
        assert_eq!(host.bootstrap_result()["outcome"], "unfinished");

        if step == "[kubeconfig]" {
            // Empty two of kubeadm's files, because a real power cut also loses content that was not synced.
            host.sh(": >/etc/kubernetes/pki/apiserver.key
                     : >/etc/kubernetes/admin.conf");
        }
    }
    host.bootstrap("").exits(0);
}

/// Boots cp1, cp2 and w1, calls `bootstrap_all` to bootstrap them, and asserts that the cluster works.
fn assert_cluster_forms(cp1_roles: &str, bootstrap_all: fn(&[Host<'_>; 3])) {
    // Each node is its name, the last byte of its address, and its other keys in the cluster file.
    let nodes = [("cp1", 11, cp1_roles), ("cp2", 12, STACKED), ("w1", 21, WORKER)];
    let lab = Lab::with_cluster_file(&cluster_file(&nodes));
    // The load balancer in front of cp1 and cp2 is also the host on which the administrator's kubectl runs.
    let admin = lab.boot_load_balancer(&[11, 12]);
    let hosts = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));
    let [_, cp2, w1] = &hosts;

    // cp1 initialises the cluster only once cp2's agent confirms that none exists. This run starts that agent, and
    // then times out with the exit code 3.
    cp2.bootstrap("--timeout 0").exits(3);
    bootstrap_all(&hosts);

    admin.set_up_pod_network(&hosts.each_ref());
    admin.assert_pods_talk(w1, cp2);
    for host in &hosts {
        host.check_when_settled()
            .assert_finding("cluster.node", Pass, &[])
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
    }
}

#[test]
fn bootstrap_resumes_with_stacked_etcd() {
    assert_cluster_forms(STACKED, |[cp1, cp2, w1]| {
        bootstrap_with_power_cuts(
            cp1,
            "apply service host kubeadm [preflight] [certs] [kubeconfig] [kubelet-start] [kubelet-check] \
             [upload-config] [bootstrap-token] [addons] verify",
        );
        bootstrap_with_power_cuts(
            cp2,
            "[preflight] [certs] [check-etcd] [kubelet-start] [etcd] [kubelet-check] [mark-control-plane] verify",
        );
        bootstrap_with_power_cuts(
            w1,
            "apply service host kubeadm [preflight] [kubelet-start] [kubelet-check] verify",
        );
        cp1.wait_until("joinwright-agent etcd status | grep '2 of 2 voters live'");
    });
}

#[test]
fn bootstrap_resumes_with_systemd_etcd() {
    assert_cluster_forms(WITH_SYSTEMD_ETCD, |[cp1, cp2, w1]| {
        bootstrap_with_power_cuts(cp1, "etcd etcd-started kubeadm [upload-config]");
        bootstrap_with_power_cuts(cp2, "[kubelet-start] [mark-control-plane]");
        w1.bootstrap("").exits(0);
    });
}
