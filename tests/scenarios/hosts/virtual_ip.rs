//! Tests the virtual address with the real keepalived. A small TLS server stands in for each API server.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::five_nodes::pretend_to_have_joined;
use joinwright_tests::virtual_ip::{VIRTUAL_IP, holders, wait_for_one_holder, with_virtual_ip};
use joinwright_tests::{Host, Lab, cluster_file};

const CHECK: &str = "cluster.virtual-ip";
const NODES: [(&str, u8, &str); 3] = [
    ("cp1", 11, "roles: control-plane"),
    ("cp2", 12, "roles: control-plane"),
    ("cp3", 13, "roles: control-plane"),
];

/// Starts a server on port 6443, whose /readyz succeeds.
fn start_api_server(host: &Host<'_>) {
    host.sh("mkdir -p /srv/api && cd /srv && echo ok >api/readyz
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=api -keyout key -out crt
             systemd-run busybox httpd -f -p 127.0.0.1:8080 -h /srv/api
             systemd-run socat OPENSSL-LISTEN:6443,pf=ip6,fork,verify=0,cert=/srv/crt,key=/srv/key TCP:127.0.0.1:8080");
}

fn check(host: &Host<'_>) -> joinwright_tests::CheckRun {
    host.check(&format!("--only {CHECK}"))
}

#[test]
fn the_address_follows_a_ready_api_server_behind_each_firewall() {
    let lab = Lab::with_cluster_file(&with_virtual_ip(&cluster_file(&NODES[..1])));
    let hosts = NODES.map(|(name, number, _)| lab.boot(name, number));
    let [cp1, cp2, cp3] = &hosts;
    for (host, firewall) in hosts.iter().zip(["firewalld", "ufw", "nftables"]) {
        host.enable_firewall(firewall);
    }

    // Nobody holds the address until an API server is ready.
    cp1.apply();
    pretend_to_have_joined(cp1);
    check(cp1).assert_finding(CHECK, Fail, &["nobody holds the virtual address 10.77.0.10"]);
    start_api_server(cp1);
    wait_for_one_holder(VIRTUAL_IP, &[cp1]);

    // Adding control planes does not take the address away for a moment.
    cp1.sh("systemd-run -u addresses -p StandardOutput=file:/run/addresses ip monitor address");
    lab.render(&with_virtual_ip(&cluster_file(&NODES)));
    for host in &hosts {
        host.apply();
    }
    for host in [cp2, cp3] {
        start_api_server(host);
        pretend_to_have_joined(host);
        host.wait_until("journalctl -u keepalived | grep 'Entering BACKUP'");
    }
    for host in &hosts {
        host.start_service();
    }
    for host in &hosts {
        host.check("--only peer.paths,cluster.keepalived,firewall.inbound --wait 60s")
            .assert_clean();
        check(host).assert_finding(CHECK, Pass, &["cp1 holds 10.77.0.10"]);
        assert!(!host.apply().changed);
    }
    assert_eq!(cp1.sh("grep -c 10.77.0.10 /run/addresses || true"), "0");

    cp1.sh("rm /srv/api/readyz");
    let second = wait_for_one_holder(VIRTUAL_IP, &[cp2, cp3]);
    assert!(holders(VIRTUAL_IP, &[cp1]).is_empty());

    // The service's sandbox lets it ask too.
    let third = if second.name == "cp2" { cp3 } else { cp2 };
    third.sh("nft 'table ip fault { chain input { type filter hook input priority 0; ip protocol vrrp drop; }; }'");
    wait_for_one_holder(VIRTUAL_IP, &[third]);
    check(cp1).assert_finding(CHECK, Fail, &["cp2 and cp3 each hold", "VRRP"]);
    cp1.sh("systemctl restart joinwright-agent");
    cp1.wait_until("journalctl -u joinwright-agent | grep 'cp2 and cp3 each hold'");
    third
        .check("--only firewall.inbound")
        .assert_finding("firewall.inbound", Fail, &["keepalived VRRP"]);
    third.sh("nft delete table ip fault");
    let holder = wait_for_one_holder(VIRTUAL_IP, &[cp2, cp3]);

    let stranger = lab.boot("stranger", 10);
    check(holder).assert_finding(CHECK, Fail, &["not one of the control planes", "02:77:00:00:00:0a"]);
    stranger.cut_power();

    // A keepalived that is killed leaves no address behind, and comes back.
    holder.sh("systemctl kill --signal KILL keepalived");
    holder.wait_until("systemctl show -P NRestarts keepalived | grep -x 1");
    wait_for_one_holder(VIRTUAL_IP, &[cp2, cp3]);

    cp3.sh("systemctl disable --now keepalived");
    cp3.check("--only cluster.keepalived").assert_finding(
        "cluster.keepalived",
        Fail,
        &["not running", "after a reboot"],
    );
    assert!(cp3.apply().changed);
    cp3.check("--only cluster.keepalived").assert_clean();
}

#[test]
fn an_ipv6_address_is_held_and_a_stranger_is_named() {
    let address = "fd00:77::10";
    let file = with_virtual_ip(&cluster_file(&NODES[..2])).replace("10.77.0.", "fd00:77::");
    let lab = Lab::with_cluster_file(&file);
    let hosts = [lab.boot("cp1", 11), lab.boot("cp2", 12)];
    for host in &hosts {
        host.enable_firewall("firewalld");
        host.apply();
        start_api_server(host);
    }
    let holder = wait_for_one_holder(address, &hosts.each_ref());
    for host in &hosts {
        host.wait_until(&format!(
            "joinwright-agent check --only {CHECK} -o json | grep '{} holds {address}'",
            holder.name
        ));
    }
    // Other traffic must not leave from an address that moves.
    assert!(!holder.sh("ip route get fd00:77::254").contains(address));

    let _stranger = lab.boot("stranger", 10);
    check(holder).assert_finding(CHECK, Fail, &["02:77:00:00:00:0a"]);
}

#[test]
fn apply_harms_neither_another_holder_nor_another_keepalived() {
    let by_name = cluster_file(&NODES[..2]);
    let lab = Lab::with_cluster_file(&by_name.replace("kubernetes: {", "kubernetes: {virtualIP: 10.77.0.10, "));
    let cp1 = lab.boot("cp1", 11);
    let apply = format!("apply {}", cp1.bundle());

    let stranger = lab.boot("stranger", 10);
    cp1.agent(&apply)
        .exits(1)
        .prints("in use by a host that is not one of the control planes");
    stranger.cut_power();

    cp1.sh("echo 'global_defs { router_id hunter2 }' >/etc/keepalived/keepalived.conf; systemctl enable keepalived");
    cp1.agent(&apply).exits(1).prints("that joinwright did not write");
    cp1.sh("systemctl disable keepalived");
    let before = cp1.dump_state();
    let dry_run = cp1.agent(&format!("{apply} --dry-run")).exits(crate::CHANGES_FOUND);
    assert!(!dry_run.to_string().contains("hunter2"));
    cp1.apply();
    start_api_server(&cp1);
    wait_for_one_holder(VIRTUAL_IP, &[&cp1]);
    cp1.agent("rollback").exits(0);
    // keepalived itself writes this folder.
    cp1.sh("rm -r /etc/iproute2");
    assert_eq!(cp1.dump_state(), before);
    assert!(holders(VIRTUAL_IP, &[&cp1]).is_empty());

    // A joined node keeps the address unless it is forced to drop it.
    cp1.apply();
    wait_for_one_holder(VIRTUAL_IP, &[&cp1]);
    pretend_to_have_joined(&cp1);
    cp1.sh("touch /etc/kubernetes/controller-manager.conf");
    lab.render(&by_name);
    cp1.agent(&apply)
        .exits(1)
        .prints("kubernetes.virtualIP cannot change from 10.77.0.10 to unset");
    cp1.agent(&format!("{apply} --force")).exits(0);
    assert!(holders(VIRTUAL_IP, &[&cp1]).is_empty());
    assert_eq!(cp1.state_of_unit("keepalived"), "inactive");
}
