//! Tests the agent's systemd service on etcd members, and what `joinwright status` gets from it.
//!
//! The service repeats the checks, answers other hosts' agents, and serves metrics on port 10291.

use joinwright_model::report::Status::Pass;
use joinwright_tests::{CommandOutput, Host, Lab};

use crate::setup::*;

/// Runs `joinwright status` on a test host that stands in for the administrator's workstation.
fn joinwright_status(workstation: &Host<'_>, arguments: &str) -> CommandOutput {
    workstation.run(&format!("joinwright status /lab/share/cluster.yaml {arguments}"))
}

#[test]
fn the_service_starts_on_a_member_that_lost_its_data_and_reports_the_loss() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(3));
    let [e1, _e2, e3] = start_cluster(&lab, CURRENT_ETCD);
    let old_id = member_id(&e1, &e3);
    e3.start_service();

    // Take e3's data away. The service starts although etcd cannot, and reports the loss in its metrics and to e1.
    e3.sh(&format!(
        "systemctl stop etcd; mv {DATA_DIR}/member /root/; systemctl start --no-block etcd"
    ));
    e3.sh("systemctl restart joinwright-agent");
    e3.wait_until(r#"curl -fsS localhost:10291/metrics | grep -F 'check="etcd.members",status="fail"'"#);
    e1.wait_until("{ joinwright-agent etcd repair --dry-run || true; } | grep 'reports no data for it'");

    // e3 comes back as a new member.
    e3.bootstrap("--repair").exits(0);
    assert_eq!(member_names(&e1), "e1 e2 e3");
    assert_ne!(member_id(&e1, &e3), old_id);
    assert!(!e3.sh("journalctl -u joinwright-agent").contains("panicked"));
}

#[test]
fn a_fresh_status_shows_a_lost_quorum_and_drops_a_fixed_failure() {
    // With this interval, the service runs the checks by itself only once, while the key's mode is wrong.
    let lab = Lab::with_cluster_file(&(cluster_file_with_etcd_members(3) + "agent: {interval: 1h}"));
    let [e1, e2, e3] = start_cluster(&lab, CURRENT_ETCD);
    e1.sh("chmod 644 /etc/etcd/pki/peer.key");
    e1.start_service();
    // A round is one run of the checks.
    e1.wait_until("curl -fsS localhost:10291/metrics | grep -x 'joinwright_rounds_total 1'");

    // After that run, the mode is fixed and the quorum is lost.
    e1.sh("chmod 600 /etc/etcd/pki/peer.key");
    for host in [&e2, &e3] {
        host.sh("systemctl stop etcd");
    }
    // Wait out e1's election timeout. Until then e1 still reports a leader, so etcd.leader would not fail.
    e1.wait_until_check_fails("etcd.leader");

    // By default, the status is the result of the service's only run, which is now outdated.
    let cached = joinwright_status(&e2, "--node e1").prints(" s ago").prints("pki.modes");
    assert!(!cached.stdout.contains("etcd.leader"), "{cached}");
    assert!(!cached.stdout.contains("etcd.quorum"), "{cached}");

    // `--fresh` makes the service run the checks again.
    let fresh = joinwright_status(&e2, "--node e1 --fresh")
        .exits(1)
        .prints("FAIL etcd.leader on e1")
        .prints("1 of its 3 voting members answer this host, and a quorum is 2");
    assert!(!fresh.stdout.contains("pki.modes"), "{fresh}");
    assert_eq!(e1.metric("rounds_total"), 2.0);

    let node = &joinwright_status(&e2, "--node e1 -o json").json()["nodes"][0];
    assert!(node["ageSeconds"].is_u64(), "{node}");
    // The slow checks run less often, so they have their own age.
    assert!(node["slowChecksAgeSeconds"].is_u64(), "{node}");
}

#[test]
fn checks_leave_no_warning_in_etcds_log() {
    assert_checks_are_not_logged(CURRENT_ETCD);
    assert_checks_are_not_logged(ETCD_3_4);
}

fn assert_checks_are_not_logged(release: &str) {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(3));
    let hosts = start_cluster::<3>(&lab, release);
    let [e1, e2, _] = &hosts;
    // Remember where etcd's journal ends, to read only the later lines.
    let journal_cursor = e1.sh("journalctl -u etcd -n 1 -o export | grep -aoP '^__CURSOR=\\K.*'");

    for host in &hosts {
        host.start_service();
    }
    for _ in 0..5 {
        e2.check("--only etcd,firewall.reachable,peer.paths")
            .assert_finding("etcd.quorum", Pass, &["3 of 3"]);
        e2.agent("etcd status").exits(0);
    }

    // Provoke one warning, by connecting without TLS. Once that is in the journal, any earlier warning is there too.
    // The connection comes from a new host at 10.77.0.99.
    lab.boot("stranger", 99)
        .sh("echo 'no TLS at all' | socat -u - TCP:10.77.0.1:2379");
    let print_warnings = format!(
        "journalctl -u etcd -o cat --after-cursor '{journal_cursor}' \
         | grep -iE 'rejected connection|common name|grpc|http2'"
    );
    e1.wait_until(&format!("{print_warnings} | grep -F 10.77.0.99:"));
    let warnings = e1.sh(&print_warnings);
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
}
