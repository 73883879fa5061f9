//! The power goes at each stage, and at kubeadm's phases, which are in brackets.

use joinwright_model::report::Status::Pass;
use joinwright_tests::{Host, Lab, MACHINE, cluster_file};

use joinwright_tests::five_nodes::*;

fn survives(host: &Host<'_>, points: &str) {
    for point in points.split(' ') {
        let ran = host.run(&format!(
            "JOINWRIGHT_FAIL_AT='{point}' joinwright-agent bootstrap {}; exit",
            host.bundle()
        ));
        host.reboot();
        assert!(!matches!(ran.code, Some(0..=3)), "it never came to {point}: {ran}");
        assert_eq!(host.result()["outcome"], "unfinished");
        if point == "[kubeconfig]" {
            // A real cut also loses what was not synced.
            host.sh(": >/etc/kubernetes/pki/apiserver.key; : >/etc/kubernetes/admin.conf");
        }
    }
    host.bootstrap("").exits(0);
}

fn with_servers(server: &str, work: fn(&[Host<'_>; 3])) {
    let nodes = [("cp1", 11, server), ("cp2", 12, STACKED), ("w1", 21, WORKER)];
    let lab = Lab::rendering(&cluster_file(&nodes));
    let (admin, hosts) = (
        lab.balancer(&[11, 12]),
        nodes.map(|(name, number, _)| fresh(&lab, name, number)),
    );
    hosts[1].bootstrap("--timeout 0").exits(3);
    work(&hosts);
    admin.connect_pods(&hosts.each_ref());
    admin.assert_pods_talk(&hosts[2], &hosts[1]);
    for host in &hosts {
        host.check_when_settled()
            .finds("cluster.node", Pass, &[])
            .allowing(MACHINE)
            .is_clean();
    }
}

#[test]
fn on_stacked_etcd() {
    with_servers(STACKED, |[cp1, cp2, w1]| {
        survives(
            cp1,
            "apply service host kubeadm [preflight] [certs] [kubeconfig] [kubelet-start] [kubelet-check] [upload-config] [bootstrap-token] [addons] verify",
        );
        survives(
            cp2,
            "[preflight] [certs] [check-etcd] [kubelet-start] [etcd] [kubelet-check] [mark-control-plane] verify",
        );
        survives(
            w1,
            "apply service host kubeadm [preflight] [kubelet-start] [kubelet-check] verify",
        );
        cp1.wait_until("joinwright-agent etcd status | grep '2 of 2 voters live'");
    });
}

#[test]
fn on_systemd_etcd() {
    with_servers("roles: [control-plane, etcd]", |[cp1, cp2, w1]| {
        survives(cp1, "etcd etcd-started kubeadm [upload-config]");
        survives(cp2, "[kubelet-start] [mark-control-plane]");
        w1.bootstrap("").exits(0);
    });
}
