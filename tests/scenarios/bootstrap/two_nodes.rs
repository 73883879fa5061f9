//! The service beside a real kubelet and API server, on a cluster of one control plane and one worker.

use std::sync::{LazyLock, Mutex, PoisonError};

use joinwright_tests::{Host, Lab, at_once, cluster_file};

use joinwright_tests::five_nodes::{STACKED, WORKER, fresh};

static TURN: Mutex<()> = Mutex::new(());
static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::rendering(&cluster_file(&[("cp1", 11, STACKED), ("w1", 21, WORKER)]));
    lab.balancer(&[11]);
    at_once(&[fresh(&lab, "cp1", 11), fresh(&lab, "w1", 21)], |host| {
        drop(host.bootstrap("").exits(0))
    });
    lab
});

/// Runs `test` with a host that has kubectl, cp1 and w1. It must leave the cluster whole.
fn with_cluster(test: impl FnOnce(&Host<'_>, &Host<'_>, &Host<'_>)) {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    test(&LAB.host("lb", 10), &LAB.host("cp1", 11), &LAB.host("w1", 21));
}

fn date_lease(admin: &Host<'_>, date: &str) {
    admin.sh(&format!(
        r#"kubectl -n kube-node-lease patch lease w1 -p '{{"spec": {{"renewTime": "{date}.000000Z"}}}}'"#
    ));
}

#[test]
fn a_clean_stop_makes_the_condition_unknown() {
    with_cluster(|admin, _, w1| {
        let condition = r#"kubectl get node w1 -o 'jsonpath={range .status.conditions[?(@.type=="JoinwrightProblem")]}{.status} {.reason}{end}'"#;
        admin.wait_until(&format!("{condition} | grep Check"));
        w1.sh("systemctl stop joinwright-agent");
        let stopped = admin.sh(condition);
        let result = w1.sh("systemctl show --value -p Result joinwright-agent");
        w1.sh("systemctl start joinwright-agent");
        assert_eq!(stopped, "Unknown AgentStopped");
        assert_eq!(result, "success");
        admin.wait_until(&format!("{condition} | grep Check"));
    });
}

#[test]
fn checks_leave_no_failed_handshake_in_any_components_log() {
    with_cluster(|admin, cp1, w1| {
        let failures = "{ journalctl -q -u kubelet -u containerd; cat /var/log/pods/*/*/*.log; } |
                        grep -E 'TLS handshake error|rejected connection|ignoring common name' || true";
        let from_nodes = |host: &Host<'_>| -> Vec<String> {
            let is_from_a_node = |line: &&str| {
                [
                    "from 10.77.0.11:",
                    "from 10.77.0.21:",
                    r#"addr":"10.77.0.11:"#,
                    "common name",
                ]
                .iter()
                .any(|it| line.contains(it))
            };
            host.sh(failures)
                .lines()
                .filter(is_from_a_node)
                .map(str::to_owned)
                .collect()
        };
        w1.wait_until("ss -Hltn sport = 10250 | grep .");
        let before = [from_nodes(cp1), from_nodes(w1)];
        for _ in 0..3 {
            cp1.check("");
            w1.check("");
        }

        // A stranger's connections are logged, and after all of ours. The API server logs none by default.
        for (host, port) in [(cp1, 2379), (w1, 10250)] {
            let logged = format!("{{ {failures}; }} | grep -cE '10.77.0.10:.*does not look like a TLS' || true");
            let earlier = host.sh(&logged);
            admin.sh(&format!(
                "echo 'no TLS at all' | socat -u - TCP:{}:{port}",
                host.address()
            ));
            host.wait_until(&format!("test $({logged}) -gt {earlier}"));
        }
        assert_eq!([from_nodes(cp1), from_nodes(w1)], before);
    });
}

#[test]
fn a_lease_that_is_renewed_with_old_dates_keeps_the_node() {
    with_cluster(|admin, _, w1| {
        w1.sh("systemctl stop kubelet");
        let leave = r#"pki=/etc/joinwright/agent
                       curl -fsS --cacert $pki/ca.crt --cert $pki/node.crt --key $pki/node.key \
                         -d "\"$(cat /etc/machine-id)\"" https://10.77.0.11:10290/v1/leave"#;
        let answers = ["2001-01-01T00:00:00", "2001-01-01T00:00:10"].map(|date| {
            date_lease(admin, date);
            w1.sh(leave)
        });
        w1.sh("systemctl start kubelet");
        assert!(answers.iter().all(|answer| answer.contains("held")), "{answers:?}");
        admin.sh("kubectl get node w1");
    });
}

#[test]
fn a_host_that_died_with_a_fast_clock_can_rejoin() {
    with_cluster(|admin, _, w1| {
        w1.cut_power();
        date_lease(admin, "2999-01-01T00:00:00");
        fresh(w1.lab, "w1", 21)
            .bootstrap("--timeout 3m")
            .exits(0)
            .says("kubeadm join");
    });
}
