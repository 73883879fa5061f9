//! Tests that the joined nodes can install their new bundles while a newly added node does not answer yet.

use joinwright_tests::five_nodes::{STACKED, WORKER, five_node_cluster_file};
use joinwright_tests::{CommandOutput, Host, in_parallel};

use crate::shared_cluster::{Cluster, original_file};

/// On a busy machine, etcd can fail a check for a moment. A failure that the silent node causes would last.
/// `check` exits with 3 if a result is unknown, and none failed.
const WAIT_UNTIL_NO_ETCD_CHECK_FAILS: &str = "
    until joinwright-agent check --only etcd || (($? == 3)); do
      ((SECONDS < 120))
      sleep 1
    done";

#[test]
fn a_new_host_behind_its_firewall_does_not_hold_up_the_new_bundles() {
    let cluster = Cluster::lock();
    // The last byte of the new host's address.
    let new_host_number = 24;

    // The new node is first a worker, and then a control plane with stacked etcd.
    for (name, roles) in [("w3", WORKER), ("cp4", STACKED)] {
        // The cluster file gains a node whose host is up, but has no agent yet and lets in only SSH.
        let new_host = cluster.lab.boot(name, new_host_number);
        new_host.enable_firewall("firewalld");
        cluster
            .lab
            .render(&five_node_cluster_file(STACKED, &[(name, new_host_number, roles)]));
        // A host may have to wait for its own API server. The new node never answers, so a wait for it would time out.
        let bootstraps = in_parallel(&cluster.hosts, |host| host.bootstrap("--timeout 2m"));
        let checks = in_parallel(&cluster.hosts, |host| host.check("--only peer,firewall"));
        let etcd_checks = in_parallel(&cluster.hosts, |host| host.run(WAIT_UNTIL_NO_ETCD_CHECK_FAILS));

        // The cluster is restored before the assertions, so that a failure does not spoil the other tests.
        new_host.cut_power();
        cluster.render_and_apply(&original_file());

        assert_changes_were_printed(&cluster.hosts[0], &bootstraps[0]);
        for ran in bootstraps {
            if let Some((_, reasons)) = ran.stderr.split_once("waiting (") {
                assert!(!reasons.contains(name), "{ran}");
                assert!(!reasons.contains(&new_host.address()), "{ran}");
            }
            ran.exits(0);
        }
        // The silent node makes a result unknown, and must not make a check fail.
        for checked in checks {
            assert_eq!(checked.code, Some(3), "{checked}");
        }
        for checked in etcd_checks {
            checked.exits(0);
        }
    }
}

/// Asserts that the host's last `bootstrap` installed a new bundle, whose manifest is node.json. Its output must show
/// each change that result.json lists, and end with their number.
#[track_caller]
fn assert_changes_were_printed(host: &Host<'_>, bootstrap: &CommandOutput) {
    let changes: Vec<String> = serde_json::from_value(host.bootstrap_result()["changes"].clone()).unwrap();
    assert!(changes.iter().any(|change| change.contains("node.json")), "{bootstrap}");
    for change in &changes {
        let is_printed = bootstrap.stderr.lines().any(|line| line.trim() == change);
        assert!(is_printed, "{bootstrap}");
    }

    let closing_line = bootstrap.stdout.lines().last().unwrap_or_default();
    let expected_start = format!("Made {} change", changes.len());
    assert!(closing_line.starts_with(&expected_start), "{bootstrap}");
}
