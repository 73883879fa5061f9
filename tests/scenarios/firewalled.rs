//! Tests that a cluster forms with a firewall on every host, and still works after a reboot.

use joinwright_model::report::Status::Fail;
use joinwright_tests::{Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, with_bootstrap_token};

const FIREWALLS: [&str; 3] = ["firewalld", "ufw", "nftables"];

#[test]
fn a_cluster_forms_with_a_different_firewall_on_each_host() {
    form_cluster_and_reboot(FIREWALLS);
}

#[cfg(feature = "full")]
#[test]
fn a_cluster_forms_with_the_same_firewall_on_every_host() {
    for firewall in FIREWALLS {
        form_cluster_and_reboot([firewall; 3]);
    }
}

/// Runs the scenario with these firewalls on cp1, w1 and w2.
fn form_cluster_and_reboot(firewalls: [&str; 3]) {
    // Each node is its name, the last byte of its address, and its other keys in the cluster file.
    let nodes = [
        ("cp1", 11, "roles: control-plane"),
        ("w1", 21, "roles: worker"),
        ("w2", 22, "roles: worker"),
    ];
    let lab = Lab::with_cluster_file(&with_bootstrap_token(&cluster_file(&nodes)));
    // The load balancer is in front of cp1. It also has the admin kubeconfig, so kubectl runs there.
    let admin = lab.boot_load_balancer(&[11]);
    let outsider = lab.boot("outsider", 99);
    let hosts = nodes.map(|(name, number, _)| lab.boot(name, number));
    let [cp1, w1, w2] = &hosts;

    // Each firewall blocks the cluster's traffic until `apply` opens the ports.
    for (host, firewall) in hosts.iter().zip(firewalls) {
        host.enable_firewall(firewall);
        assert_reaches_ssh_but_not_the_kubelet(&outsider, host);
        assert_check_names_the_blocking_rule(host, firewall);
        assert!(host.apply().changed, "apply changed nothing on {}", host.name);
        assert!(!host.apply().changed, "a second apply changed {}", host.name);
        host.start_service();
    }

    // Each of these runs `check` before and after kubeadm.
    let check_flags = "";
    cp1.kubeadm_init(check_flags);
    w1.kubeadm_join(check_flags);
    w2.kubeadm_join(check_flags);
    assert_cluster_works(&hosts, &admin, &outsider);

    for host in &hosts {
        host.reboot();
    }
    assert_cluster_works(&hosts, &admin, &outsider);

    // `rollback` undoes `apply`. That would close the ports again, so a joined node refuses it.
    w1.agent("rollback")
        .exits(1)
        .prints("this host has joined, and the rollback would");
}

#[track_caller]
fn assert_reaches_ssh_but_not_the_kubelet(outsider: &Host<'_>, host: &Host<'_>) {
    assert!(outsider.reaches(host, 22), "SSH is closed on {}", host.name);
    assert!(
        !outsider.reaches(host, 10250),
        "the kubelet's port is open on {}",
        host.name
    );
}

/// Asserts that, before `apply`, `check` names the default rule with which `firewall` blocks the cluster's traffic.
fn assert_check_names_the_blocking_rule(host: &Host<'_>, firewall: &str) {
    let blocking_rule = match firewall {
        "firewalld" => "rejected by firewalld zone public",
        "ufw" => "dropped by ufw's default policy for incoming traffic",
        "nftables" => "dropped by nftables table inet filter, chain input, policy drop",
        other => panic!("the scenario does not cover {other}"),
    };
    let arguments = format!("--bundle {} --only firewall.inbound", host.bundle());
    host.check(&arguments)
        .assert_finding("firewall.inbound", Fail, &[blocking_rule]);
}

/// Sets up the pod network. Asserts that pods reach each other across the nodes, that `check` and `apply` find nothing
/// to do, and that the firewalls still keep out a host that is not a node.
fn assert_cluster_works(hosts: &[Host<'_>; 3], admin: &Host<'_>, outsider: &Host<'_>) {
    let [cp1, w1, w2] = hosts;
    admin.set_up_pod_network(&hosts.each_ref());
    admin.assert_pods_talk(w1, cp1);
    admin.assert_pods_talk(cp1, w2);
    admin.assert_pods_talk(w2, w1);
    assert_node_ports_are_open_to_the_nodes_only(hosts, admin, outsider);

    for host in hosts {
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
        assert_reaches_ssh_but_not_the_kubelet(outsider, host);
        assert!(!host.apply().changed, "apply changed {}", host.name);
    }
}

/// Publishes a pod on each node at a NodePort of the real kube-proxy.
fn assert_node_ports_are_open_to_the_nodes_only(hosts: &[Host<'_>; 3], admin: &Host<'_>, outsider: &Host<'_>) {
    for host in hosts {
        admin.start_web_server_pod(&format!("web-{}", host.name), host);
    }
    let ports = r#"{"spec": {"externalTrafficPolicy": "Local", "selector": {"app": "web"}}}"#;
    admin.sh(&format!(
        "kubectl label pods --all app=web
         kubectl create service nodeport web --tcp 8080 --node-port 30080
         kubectl patch service web -p '{ports}'"
    ));

    for (host, other_node) in hosts.iter().zip(hosts.iter().cycle().skip(1)) {
        let fetch = format!("curl -fsS --max-time 2 {}:30080/page", host.address());
        other_node.wait_until(&format!("{fetch} | grep 'from {}'", host.name));
        assert_ne!(outsider.run(&fetch).code, Some(0), "{}", host.name);
    }
    admin.sh("kubectl delete service web; kubectl delete pods --all");
}
