//! On a routed network a dead node is silent, and must hold up no other.

use joinwright_model::report::Status::{Pass, Warn};
use joinwright_tests::five_nodes::*;
use joinwright_tests::{FORMING, Host, Lab, MACHINE, at_once, cluster_file};

#[track_caller]
fn assert_warned(host: &Host<'_>, text: &str) {
    let findings = host.result()["report"]["findings"].as_array().unwrap().clone();
    let is_warning = |finding: &serde_json::Value| finding["status"] == "warn" && finding.to_string().contains(text);
    assert!(findings.iter().any(is_warning), "{}", host.result());
}

#[test]
fn on_a_routed_network_only_the_load_balancer_is_waited_for() {
    let server = "roles: [control-plane, etcd]";
    let with_own_setting = "roles: worker, kubeletConfiguration: {maxPods: 42}";
    let nodes = [
        ("cp1", 11, server),
        ("cp2", 12, server),
        ("cp3", 13, server),
        ("w1", 21, with_own_setting),
    ];
    let lab = Lab::rendering(&cluster_file(&nodes));
    lab.route_between_hosts();
    let admin = lab.balancer(&[11, 12, 13]);
    let hosts = nodes.map(|(name, number, _)| fresh(&lab, name, number));
    let [cp1, cp2, cp3, w1] = &hosts;

    admin.sh("systemctl stop haproxy");
    std::thread::scope(|scope| {
        let servers = scope.spawn(|| at_once(&hosts[..3], |host| host.bootstrap("")));
        let first = cp1.wait_until(
            "journalctl -t joinwright-agent -o cat | grep -m1 -E 'Start the load balancer|^kubeadm:' || test $? = 141",
        );
        admin.sh("systemctl start haproxy");
        assert!(first.contains("nothing listens at the endpoint"), "{first}");
        servers.join().unwrap().into_iter().for_each(|ran| drop(ran.exits(0)));
    });

    cp3.cut_power();
    assert!(
        cp1.run("socat /dev/null TCP:10.77.0.13:22,connect-timeout=4")
            .exits(1)
            .stderr
            .contains("timed out")
    );
    admin.wait_until("kubectl get node cp1");
    w1.bootstrap("--timeout 4m").exits(0);
    assert_warned(w1, "cp3");
    cp1.bootstrap("--timeout 1m").exits(0);
    assert_warned(cp1, "cp3");

    cp3.reboot();
    cp1.wait_until("joinwright-agent etcd status | grep '3 of 3 voters live'");
    cp2.sh("systemctl stop etcd");
    cp1.bootstrap("--timeout 1m").exits(0);
    assert_warned(cp1, "etcd on cp2 does not answer");
    // Its own member is something that the step needs.
    cp2.bootstrap("--timeout 1s")
        .exits(3)
        .says("etcd on cp2 does not answer");
    cp2.sh("systemctl start etcd");

    following_the_advice_loses_no_setting(&lab, &hosts, &cluster_file(&nodes));
}

fn following_the_advice_loses_no_setting(lab: &Lab, hosts: &[Host<'_>; 4], file: &str) {
    let [cp1, _, _, w1] = hosts;
    lab.render(&file.replace("imageGCHighThresholdPercent: 100", "imageGCHighThresholdPercent: 99"));
    at_once(hosts, apply);
    let checked = cp1
        .check("--only drift.settings")
        .finds("drift.settings", Warn, &["imageGCHighThresholdPercent"]);
    let advice = checked.finding("drift.settings").advice.clone().unwrap();
    let [upload, on_each_node] = advice.split('`').skip(1).step_by(2).collect::<Vec<_>>()[..] else {
        panic!("{advice}")
    };
    cp1.sh(upload);
    for (host, max_pods) in [(cp1, None), (w1, Some("maxPods: 42"))] {
        host.sh(on_each_node);
        let config = host.sh("cat /var/lib/kubelet/config.yaml");
        assert!(config.contains("imageGCHighThresholdPercent: 99"), "{config}");
        assert_eq!(config.lines().find(|line| line.starts_with("maxPods")), max_pods);
    }

    // What `kubeadm upgrade` does last, by the settings that the advice uploads.
    cp1.sh(
        "kubeadm init phase upload-config kubeadm --config /etc/joinwright/kubeadm-settings.yaml
            kubeadm upgrade node phase addon coredns",
    );
    assert_eq!(
        cp1.sh("kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get deployments -o name"),
        ""
    );
    cp1.check_when_settled()
        .finds("drift.settings", Pass, &[])
        .allowing(MACHINE)
        .allowing(FORMING)
        .is_clean();
}
