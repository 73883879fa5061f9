//! A cluster forms with a firewall on every host, and survives a reboot.

use joinwright_model::report::Status::Fail;
use joinwright_tests::{Host, Lab, MACHINE, cluster_file, with_token};

fn a_cluster_forms_behind(firewalls: [&str; 3]) {
    let nodes = [
        ("cp1", 11, "roles: control-plane"),
        ("w1", 21, "roles: worker"),
        ("w2", 22, "roles: worker"),
    ];
    let lab = Lab::rendering(&with_token(&cluster_file(&nodes)));
    let (admin, stranger) = (lab.balancer(&[11]), lab.boot("stranger", 99));
    let hosts = nodes.map(|(name, number, _)| lab.boot(name, number));
    let [cp1, w1, w2] = &hosts;
    let only_ssh_is_open_to_strangers = |host: &Host<'_>| {
        assert_eq!(
            [22, 10250].map(|port| stranger.reaches(host, port)),
            [true, false],
            "{}",
            host.name
        );
    };
    for (host, firewall) in hosts.iter().zip(firewalls) {
        host.turn_on(firewall);
        only_ssh_is_open_to_strangers(host);
        let rule = match firewall {
            "firewalld" => "rejected by firewalld zone public",
            "ufw" => "dropped by ufw's default policy for incoming traffic",
            _ => "dropped by nftables table inet filter, chain input, policy drop",
        };
        host.check(&format!("--bundle {} --only firewall.inbound", host.bundle()))
            .finds("firewall.inbound", Fail, &[rule]);
        assert!(host.apply());
        assert!(!host.apply());
        host.serve();
    }
    cp1.found("");
    w1.join("");
    w2.join("");
    for is_after_a_reboot in [false, true] {
        if is_after_a_reboot {
            hosts.iter().for_each(Host::reboot);
        }
        admin.connect_pods(&hosts.each_ref());
        for (from, to) in [(w1, cp1), (cp1, w2), (w2, w1)] {
            admin.assert_pods_talk(from, to);
        }
        for host in &hosts {
            host.check_when_settled().allowing(MACHINE).is_clean();
            only_ssh_is_open_to_strangers(host);
            assert!(!host.apply());
        }
    }
    w1.agent("rollback").exits(1).says("this host has joined");
}

#[test]
fn with_one_host_of_each() {
    a_cluster_forms_behind(["firewalld", "ufw", "nftables"]);
}

#[cfg(feature = "full")]
#[test]
fn with_the_same_on_every_host() {
    ["firewalld", "ufw", "nftables"]
        .into_iter()
        .for_each(|firewall| a_cluster_forms_behind([firewall; 3]));
}
