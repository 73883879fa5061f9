use joinwright_model::report::Status::{Fail, Skip};
use joinwright_tests::Lab;

use crate::{lab, two_nodes};

#[test]
fn it_installs_the_bundle_and_keeps_what_is_not_ours() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    host.sh(r"printf '10.9.9.9 caf\xe9 # no newline' >>/etc/hosts; chmod 640 /etc/hosts; cp /etc/hosts /root/hosts; umask 077");
    host.sh(&format!("umask 077; joinwright-agent apply {}", host.bundle()));
    host.sh("cmp -n $(stat -c %s /root/hosts) /root/hosts /etc/hosts; grep -ax '10.77.0.21 w1' /etc/hosts");
    let access = host.sh(
        "stat -c '%U %a' /etc/hosts /etc/etcd/pki /etc/etcd/pki/peer.key /var/lib/etcd-data /var/lib/joinwright/undo",
    );
    assert_eq!(access, "root 640\nroot 755\netcd 600\netcd 700\nroot 700");
    assert_eq!(
        host.sh("hostname; sysctl -n net.ipv4.ip_forward; systemctl is-active etcd || true"),
        "cp1\n1\ninactive"
    );
    host.wait_until("journalctl -t joinwright-agent | grep 'rename the host from debian to cp1'");

    let (state, written) = (host.state(), || {
        host.sh("find /etc /var/lib/joinwright -type f -printf '%p %i %C@\\n' | sort")
    });
    let before = written();
    assert!(!host.apply());
    assert_eq!((host.state(), written()), (state, before));
}

#[test]
fn a_dry_run_shows_the_diff_without_secrets_and_changes_nothing() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    let before = host.state();
    let ran = host
        .agent(&format!("apply {} --dry-run", host.bundle()))
        .exits(4)
        .says("-debian\n+cp1")
        .says("set net.ipv4.ip_forward to 1");
    for secret in host
        .sh("cd /lab/share/secrets/lab; cat bootstrap-token; sed -sn 2p *.key")
        .lines()
    {
        assert!(!ran.stdout.contains(secret), "a secret is shown");
    }
    assert_eq!(host.state(), before);
    host.sh("test ! -e /var/lib/joinwright");
    host.apply();
    host.agent(&format!("apply {} --dry-run", host.bundle())).exits(0);
}

#[test]
fn a_bundle_that_is_damaged_or_for_another_host_changes_nothing() {
    let lab = lab();
    lab.joinwright(&["render", "cluster.yaml", "--no-secrets", "--output-dir", "preview"])
        .exits(0);
    let host = lab.boot("w1", 21);
    let before = host.state();
    for (damage, code, message) in [
        (
            "echo >>files/etc/hostname",
            2,
            "files/etc/hostname does not match its checksum",
        ),
        ("rm files/etc/hosts", 2, "files/etc/hosts is missing"),
        ("truncate -s 500 node.json", 2, "it is damaged"),
        (
            "sed -i 's|\"/etc/hostname|\"/etc/../../x|' node.json",
            2,
            "does not name something below the root",
        ),
        ("sed -i 's|\"/etc/hostname|\"etc/x|' node.json", 2, "not absolute"),
        (
            "sed -i 's|\"format\": 1|\"format\": 2|' node.json",
            2,
            "it has format 2",
        ),
        ("cp -r /lab/share/preview/nodes/w1/. .", 2, "--no-secrets"),
        (
            "cp -r /lab/share/out/nodes/cp1/. .",
            1,
            "This host is w1: use that bundle",
        ),
    ] {
        let script = format!(
            "rm -rf /root/b; cp -r {} /root/b; cd /root/b; {damage}; joinwright-agent apply . --force",
            host.bundle()
        );
        host.run(&script).exits(code).says(message);
    }
    assert_eq!(host.state(), before);

    host.sh("echo '# BEGIN joinwright' >>/etc/hosts");
    let before = host.state();
    host.agent(&format!("apply {}", host.bundle()))
        .exits(1)
        .says("block has no END marker");
    assert_eq!(host.state(), before);
}

#[test]
fn another_hosts_bundle_makes_check_send_nothing() {
    let lab = lab();
    let host = lab.boot("stranger", 77);
    host.sh("nft 'table inet watch { chain out { type filter hook output priority 0; meta l4proto { tcp, udp } counter; }; }'");
    host.check("--bundle /lab/share/out/nodes/cp1")
        .finds("identity.address", Fail, &["10.77.0.11", "it has 10.77.0.77 on eth0"])
        .finds("etcd.reachable", Skip, &["identity.address"]);
    host.sh("sysctl -w net.ipv4.ip_nonlocal_bind=1");
    host.agent("check --bundle /lab/share/out/nodes/cp1 --only peer --wait 1s")
        .exits(3);
    host.run("nft list table inet watch").says("counter packets 0 ");
}

#[test]
fn a_newer_certificate_stays_and_an_older_bundle_is_refused() {
    let lab = Lab::rendering(&(two_nodes() + "pki: {validity: 10d}"));
    let host = lab.boot("w1", 21);
    host.sh(&format!("cp -r {} /root/old", host.bundle()));
    lab.write("cluster.yaml", two_nodes());
    lab.joinwright(&["secrets", "renew", "cluster.yaml"]).exits(0);
    lab.render(&two_nodes());
    host.apply();
    host.agent("apply /root/old")
        .exits(1)
        .says("(generation 1) is older than the installed one (generation 2)");
    host.agent("apply /root/old --force")
        .exits(0)
        .says("node.crt is newer than the bundle's");
    host.sh(&format!(
        "cmp {{{}/files,}}/etc/joinwright/agent/node.crt",
        host.bundle()
    ));
}

#[test]
fn files_that_left_the_bundle_go() {
    let lab =
        Lab::rendering(&two_nodes().replace("roles: worker", "roles: worker, kubeletConfiguration: {maxPods: 9}"));
    let host = lab.boot("w1", 21);
    host.apply();
    assert_eq!(host.sh("ls /etc/joinwright/patches"), "kubeletconfiguration+merge.yaml");
    lab.render(&two_nodes());
    host.apply();
    assert_eq!(host.sh("ls /etc/joinwright/patches"), "");
}

#[test]
fn the_credentials_of_an_etcd_that_has_become_external_stay() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    host.apply();
    let etcd = "etcd: {mode: external, endpoints: ['https://10.77.0.11:2379'], caFile: /etc/etcd/pki/ca.crt,
                       certFile: /etc/etcd/pki/peer.crt, keyFile: /etc/etcd/pki/peer.key}";
    lab.run("rm", &["cluster.lock"]).exits(0);
    lab.render(&(two_nodes().replace("[control-plane, etcd]", "control-plane") + etcd));
    host.agent(&format!("apply {} --force", host.bundle())).exits(0);
    assert_eq!(host.sh("echo $(ls /etc/etcd/pki)"), "ca.crt peer.crt peer.key");
}

#[test]
fn ipv6_forwarding_keeps_the_route_from_router_advertisements() {
    let lab = Lab::rendering(
        &two_nodes()
            .replace("10.77.0.11", "'fd00:77::11'")
            .replace("10.77.0.21", "'fd00:77::21'"),
    );
    let (host, router) = (lab.boot("w1", 21), lab.boot("router", 1));
    // Type 134, a hop limit of 64, and a router lifetime of 1800 s.
    let advertise = r"printf '\x86\0\0\0\x40\0\x07\x08\0\0\0\0\0\0\0\0' | socat -u - 'IP6-SENDTO:[ff02::1%eth0]:58,setsockopt-int=41:18:255'";
    let learns_route = || {
        host.sh("ip -6 route flush default");
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
        while !host.sh("ip -6 route show default").contains("proto ra") {
            assert!(
                std::time::Instant::now() < deadline,
                "no route was learnt: {}",
                router.run(advertise)
            );
            router.run(advertise);
        }
    };
    learns_route();
    host.apply();
    assert_eq!(
        host.sh("sysctl -n net.ipv6.conf.all.forwarding; ip -6 route show default | grep -c 'proto ra'"),
        "1\n1"
    );
    host.reboot();
    host.check("--only kernel.ip-forward").is_clean();
    learns_route();
}
