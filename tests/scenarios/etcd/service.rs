//! The agent's service on etcd's members, and `joinwright status` against it.

use joinwright_model::report::Status::Pass;
use joinwright_tests::{Host, Lab, Ran};

use crate::rig::*;

fn status_of(from: &Host<'_>, arguments: &str) -> Ran {
    from.run(&format!("joinwright status /lab/share/cluster.yaml {arguments}"))
}

#[test]
fn the_service_starts_on_a_member_that_lost_its_data_and_attests_the_loss() {
    let lab = Lab::rendering(&file(3));
    let [e1, _e2, e3] = founded(&lab, "current");
    let old_id = id_of(&e1, &e3);
    e3.serve();
    e3.sh(&format!(
        "systemctl stop etcd; mv {DATA}/member /root/; systemctl start --no-block etcd"
    ));
    e3.sh("systemctl restart joinwright-agent");
    e3.wait_until(r#"curl -fsS localhost:10291/metrics | grep -F 'check="etcd.members",status="fail"'"#);
    e1.wait_until("{ joinwright-agent etcd repair --dry-run || true; } | grep 'reports no data for it'");

    e3.bootstrap("--repair").exits(0);
    assert_eq!(names(&e1), "e1 e2 e3");
    assert_ne!(id_of(&e1, &e3), old_id);
    assert!(!e3.sh("journalctl -u joinwright-agent").contains("panicked"));
}

#[test]
fn a_fresh_status_shows_a_lost_quorum_and_drops_a_fixed_failure() {
    let lab = Lab::rendering(&(file(3) + "agent: {interval: 1h}"));
    let [e1, e2, e3] = founded(&lab, "current");
    e1.sh("chmod 644 /etc/etcd/pki/peer.key");
    e1.serve();
    e1.wait_until("curl -fsS localhost:10291/metrics | grep -x 'joinwright_rounds_total 1'");
    e1.sh("chmod 600 /etc/etcd/pki/peer.key");
    for host in [&e2, &e3] {
        host.sh("systemctl stop etcd");
    }
    // For an election timeout, e1 still believes in its leader, and another check names the loss.
    e1.wait_until_it_fails("etcd.leader");

    let cached = status_of(&e2, "--node e1").says(" s ago").says("pki.modes");
    assert!(
        !cached.stdout.contains("etcd.leader") && !cached.stdout.contains("etcd.quorum"),
        "{cached}"
    );
    let fresh = status_of(&e2, "--node e1 --fresh")
        .exits(1)
        .says("FAIL etcd.leader on e1");
    let fresh = fresh.says("1 of its 3 voting members answer this host, and a quorum is 2");
    assert!(!fresh.stdout.contains("pki.modes"), "{fresh}");
    assert_eq!(e1.metric("rounds_total"), 2.0);
    let node = &status_of(&e2, "--node e1 -o json").json()["nodes"][0];
    assert!(
        node["ageSeconds"].is_u64() && node["slowChecksAgeSeconds"].is_u64(),
        "{node}"
    );
}

fn assert_checks_are_not_logged(release: &str) {
    let lab = Lab::rendering(&file(3));
    let members: [_; 3] = founded(&lab, release);
    let [e1, e2, _] = &members;
    let cursor = e1.sh("journalctl -u etcd -n 1 -o export | grep -aoP '^__CURSOR=\\K.*'");
    for member in &members {
        member.serve();
    }
    for _ in 0..5 {
        e2.check("--only etcd,firewall.reachable,peer.paths")
            .finds("etcd.quorum", Pass, &["3 of 3"]);
        e2.agent("etcd status").exits(0);
    }

    // A stranger's connection is logged, and after all of ours.
    lab.boot("stranger", 99)
        .sh("echo 'no TLS at all' | socat -u - TCP:10.77.0.1:2379");
    let noise = format!(
        "journalctl -u etcd -o cat --after-cursor '{cursor}' | grep -iE 'rejected connection|common name|grpc|http2'"
    );
    e1.wait_until(&format!("{noise} | grep -F 10.77.0.99:"));
    let lines = e1.sh(&noise);
    assert_eq!(lines.lines().count(), 1, "{lines}");
}

#[test]
fn checks_leave_no_warning_in_etcds_log() {
    assert_checks_are_not_logged("current");
    assert_checks_are_not_logged("3.4");
}
