//! Tests what `apply` installs, keeps and removes, and which bundles the agent refuses.
//!
//! A bundle is the set of files that `joinwright render` makes for one node. `apply` installs it on that node's host.
//! `lab.boot(name, N)` boots a test host at 10.77.0.N.

use std::time::{Duration, Instant};

use joinwright_model::report::Status::{Fail, Skip};
use joinwright_tests::{Host, Lab};

use crate::{CHANGES_FOUND, two_node_cluster_file, two_node_lab};

// The agent's exit codes.
const REFUSED: i32 = 1;
const BAD_INPUT: i32 = 2;
const UNDETERMINED: i32 = 3;

#[test]
fn apply_installs_the_bundle_and_keeps_the_administrators_lines() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    // The administrator's /etc/hosts is not UTF-8, has no final newline, and has an unusual mode.
    host.sh(r"printf '10.9.9.9 caf\xe9 # no newline' >>/etc/hosts
              chmod 640 /etc/hosts
              cp /etc/hosts /root/hosts");

    // A strict umask must not affect the modes of the installed files.
    host.sh(&format!("umask 077; joinwright-agent apply {}", host.bundle()));

    // /etc/hosts starts with its old content, and lists the other node.
    host.sh("cmp -n $(stat -c %s /root/hosts) /root/hosts /etc/hosts
             grep -ax '10.77.0.21 w1' /etc/hosts");
    let owners_and_modes = host.sh(
        "stat -c '%U %a' /etc/hosts /etc/etcd/pki /etc/etcd/pki/peer.key /var/lib/etcd-data /var/lib/joinwright/undo",
    );
    assert_eq!(owners_and_modes, "root 640\nroot 755\netcd 600\netcd 700\nroot 700");

    // The host name and the sysctl take effect at once, but etcd is not started.
    let live_values = host.sh("hostname; sysctl -n net.ipv4.ip_forward; systemctl is-active etcd || true");
    assert_eq!(live_values, "cp1\n1\ninactive");
    host.wait_until("journalctl -t joinwright-agent | grep 'rename the host from debian to cp1'");

    assert_another_apply_writes_nothing(&host);
}

/// Asserts that another `apply` changes nothing, and does not even rewrite a file with the same content.
fn assert_another_apply_writes_nothing(host: &Host<'_>) {
    let inodes_and_change_times = || host.sh(r"find /etc /var/lib/joinwright -type f -printf '%p %i %C@\n' | sort");
    let state_before = host.dump_state();
    let files_before = inodes_and_change_times();

    let has_changed = host.apply().changed;

    assert!(!has_changed);
    assert_eq!(host.dump_state(), state_before);
    assert_eq!(inodes_and_change_times(), files_before);
}

#[test]
fn a_dry_run_shows_the_diff_without_secrets_and_changes_nothing() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    let state_before = host.dump_state();
    let dry_run_command = format!("apply {} --dry-run", host.bundle());

    let dry_run = host
        .agent(&dry_run_command)
        .exits(CHANGES_FOUND)
        .prints("-debian\n+cp1")
        .prints("set net.ipv4.ip_forward to 1");

    // Read the bootstrap token, and line 2 of each key, which is its first line of base64.
    let secrets = host.sh("cd /lab/share/secrets/lab; cat bootstrap-token; sed -sn 2p *.key");
    for secret in secrets.lines() {
        assert!(!dry_run.stdout.contains(secret), "a secret is shown");
    }
    assert_eq!(host.dump_state(), state_before);
    host.sh("test ! -e /var/lib/joinwright");

    host.apply();
    host.agent(&dry_run_command).exits(0);
}

/// A way to make w1's bundle unusable, and how `apply` refuses the result.
struct BadBundle {
    /// A command that is run in a copy of the bundle.
    damage: &'static str,
    exit_code: i32,
    message: &'static str,
}

const BAD_BUNDLES: &[BadBundle] = &[
    BadBundle {
        damage: "echo >>files/etc/hostname",
        exit_code: BAD_INPUT,
        message: "files/etc/hostname does not match its checksum",
    },
    BadBundle {
        damage: "rm files/etc/hosts",
        exit_code: BAD_INPUT,
        message: "files/etc/hosts is missing",
    },
    BadBundle {
        damage: "truncate -s 500 node.json",
        exit_code: BAD_INPUT,
        message: "it is damaged",
    },
    BadBundle {
        damage: r#"sed -i 's|"/etc/hostname|"/etc/../../x|' node.json"#,
        exit_code: BAD_INPUT,
        message: "does not name something below the root",
    },
    BadBundle {
        damage: r#"sed -i 's|"/etc/hostname|"etc/x|' node.json"#,
        exit_code: BAD_INPUT,
        message: "not absolute",
    },
    BadBundle {
        damage: r#"sed -i 's|"format": 1|"format": 2|' node.json"#,
        exit_code: BAD_INPUT,
        message: "it has format 2",
    },
    BadBundle {
        // The test renders this bundle with `--no-secrets`.
        damage: "cp -r /lab/share/preview/nodes/w1/. .",
        exit_code: BAD_INPUT,
        message: "--no-secrets",
    },
    BadBundle {
        // This bundle is intact, but is for another node.
        damage: "cp -r /lab/share/out/nodes/cp1/. .",
        exit_code: REFUSED,
        message: "This host is w1: use that bundle",
    },
];

#[test]
fn a_bad_bundle_or_a_broken_hosts_file_is_refused_and_changes_nothing() {
    let lab = two_node_lab();
    lab.joinwright(&["render", "cluster.yaml", "--no-secrets", "--output-dir", "preview"])
        .exits(0);
    let host = lab.boot("w1", 21);

    assert_bad_bundles_are_refused(&host);
    assert_unclosed_hosts_block_is_refused(&host);
}

/// Applies each of `BAD_BUNDLES`, and expects a refusal even with `--force`.
fn assert_bad_bundles_are_refused(host: &Host<'_>) {
    let bundle = host.bundle();
    let state_before = host.dump_state();

    for bad_bundle in BAD_BUNDLES {
        let damage = bad_bundle.damage;
        let script = format!(
            "rm -rf /root/b
             cp -r {bundle} /root/b
             cd /root/b
             {damage}
             joinwright-agent apply . --force"
        );
        host.run(&script).exits(bad_bundle.exit_code).prints(bad_bundle.message);
    }

    assert_eq!(host.dump_state(), state_before);
}

/// Adds joinwright's BEGIN marker to /etc/hosts without an END marker, and expects `apply` to refuse a good bundle.
fn assert_unclosed_hosts_block_is_refused(host: &Host<'_>) {
    host.sh("echo '# BEGIN joinwright' >>/etc/hosts");
    let state_before = host.dump_state();

    host.agent(&format!("apply {}", host.bundle()))
        .exits(REFUSED)
        .prints("block has no END marker");

    assert_eq!(host.dump_state(), state_before);
}

#[test]
fn check_sends_no_packets_with_another_hosts_bundle() {
    let lab = two_node_lab();
    let host = lab.boot("stranger", 77);
    // This rule counts the TCP and UDP packets that the host sends.
    host.sh("nft 'table inet watch { chain out { \
               type filter hook output priority 0; \
               meta l4proto { tcp, udp } counter; \
             }; }'");

    host.check("--bundle /lab/share/out/nodes/cp1")
        .assert_finding("identity.address", Fail, &["10.77.0.11", "it has 10.77.0.77 on eth0"])
        .assert_finding("etcd.reachable", Skip, &["identity.address"]);

    // Nor does it send any when the kernel would let it bind cp1's address.
    host.sh("sysctl -w net.ipv4.ip_nonlocal_bind=1");
    host.agent("check --bundle /lab/share/out/nodes/cp1 --only peer --wait 1s")
        .exits(UNDETERMINED);

    host.run("nft list table inet watch").prints("counter packets 0 ");
}

#[test]
fn an_older_bundle_is_refused_and_never_replaces_a_newer_certificate() {
    // The first bundle has certificates that expire soon, and the second has renewed ones.
    let lab = Lab::with_cluster_file(&(two_node_cluster_file() + "pki: {validity: 10d}"));
    let host = lab.boot("w1", 21);
    let bundle = host.bundle();
    host.sh(&format!("cp -r {bundle} /root/old"));
    lab.write("cluster.yaml", two_node_cluster_file());
    lab.joinwright(&["secrets", "renew", "cluster.yaml"]).exits(0);
    lab.render(&two_node_cluster_file());
    host.apply();

    // A bundle's generation is a number that rises with each render that changes the bundle.
    host.agent("apply /root/old")
        .exits(REFUSED)
        .prints("(generation 1) is older than the installed one (generation 2)");

    // With `--force` the old bundle is applied, but the renewed certificate stays.
    host.agent("apply /root/old --force")
        .exits(0)
        .prints("node.crt is newer than the bundle's");
    let certificate = "/etc/joinwright/agent/node.crt";
    host.sh(&format!("cmp {bundle}/files{certificate} {certificate}"));
}

#[test]
fn a_file_that_is_no_longer_in_the_bundle_is_removed() {
    let with_patch =
        two_node_cluster_file().replace("roles: worker", "roles: worker, kubeletConfiguration: {maxPods: 9}");
    let lab = Lab::with_cluster_file(&with_patch);
    let host = lab.boot("w1", 21);
    host.apply();
    assert_eq!(host.sh("ls /etc/joinwright/patches"), "kubeletconfiguration+merge.yaml");

    lab.render(&two_node_cluster_file());
    host.apply();
    assert_eq!(host.sh("ls /etc/joinwright/patches"), "");
}

#[test]
fn the_credentials_of_an_etcd_that_has_become_external_are_kept() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    host.apply();

    // The external etcd's settings name three of the files that the first bundle installed.
    let external_etcd = "etcd: {mode: external, endpoints: ['https://10.77.0.11:2379'], caFile: /etc/etcd/pki/ca.crt,
                                certFile: /etc/etcd/pki/peer.crt, keyFile: /etc/etcd/pki/peer.key}";
    let without_etcd_role = two_node_cluster_file().replace("[control-plane, etcd]", "control-plane");
    // cluster.lock records the etcd mode, so `render` would refuse to change it.
    lab.run("rm", &["cluster.lock"]).exits(0);
    lab.render(&(without_etcd_role + external_etcd));
    host.agent(&format!("apply {} --force", host.bundle())).exits(0);

    assert_eq!(host.sh("echo $(ls /etc/etcd/pki)"), "ca.crt peer.crt peer.key");
}

/// Sends one router advertisement: ICMPv6 type 134, with a hop limit of 64 and a router lifetime of 1800 s.
///
/// For socat, 58 is the protocol ICMPv6, and `41:18:255` sets IPV6_MULTICAST_HOPS to 255, which receivers require.
const SEND_ROUTER_ADVERTISEMENT: &str = r"printf '\x86\0\0\0\x40\0\x07\x08\0\0\0\0\0\0\0\0' |
    socat -u - 'IP6-SENDTO:[ff02::1%eth0]:58,setsockopt-int=41:18:255'";

/// Deletes the host's default IPv6 route, and asserts that it learns a new one from the router's advertisements.
fn assert_learns_default_route(host: &Host<'_>, router: &Host<'_>) {
    host.sh("ip -6 route flush default");

    let deadline = Instant::now() + Duration::from_secs(60);
    while !host.sh("ip -6 route show default").contains("proto ra") {
        assert!(
            Instant::now() < deadline,
            "no route was learnt: {}",
            router.run(SEND_ROUTER_ADVERTISEMENT)
        );
        router.run(SEND_ROUTER_ADVERTISEMENT);
    }
}

#[test]
fn ipv6_forwarding_keeps_the_route_from_router_advertisements() {
    let ipv6_only = two_node_cluster_file()
        .replace("10.77.0.11", "'fd00:77::11'")
        .replace("10.77.0.21", "'fd00:77::21'");
    let lab = Lab::with_cluster_file(&ipv6_only);
    let host = lab.boot("w1", 21);
    let router = lab.boot("router", 1);
    assert_learns_default_route(&host, &router);

    // `apply` turns on forwarding, which by default makes the kernel drop such a route.
    host.apply();
    let forwarding_and_route_count = host.sh("sysctl -n net.ipv6.conf.all.forwarding
                                              ip -6 route show default | grep -c 'proto ra'");
    assert_eq!(forwarding_and_route_count, "1\n1");

    host.reboot();
    host.check("--only kernel.ip-forward").assert_clean();
    assert_learns_default_route(&host, &router);
}
