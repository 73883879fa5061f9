//! Tests the Ansible collection over real SSH. No node joins here; `clusters.rs` tests that.
//!
//! The playbooks run on the administrator's workstation, and upload each node's *bundle*: its rendered config files and
//! keys. `ansible-playbook` exits with 2 if a task fails.
//!
//! A *lab* is a test's own network of simulated hosts. A `Site` is a lab whose workstation also serves the packages
//! and the agent. The number after a host's name is the last byte of its address: 21 means 10.77.0.21.

use joinwright_tests::Host;
use serde_json::json;

use crate::site::*;

/// The workstation can reach this worker only by logging in on a jump host, which is the worker itself.
const WORKER_BEHIND_JUMP_HOST: &str = "roles: worker, ssh: {host: localhost, jumpHost: 'ops@10.77.0.21:2222'}";

#[test]
fn a_dry_run_changes_nothing_and_a_failure_is_readable() {
    let site = Site::new();
    // YAML 1.1 reads an unquoted `no` as false, so the inventory must quote that name.
    let file = site.cluster_file(&[
        ("cp1", 11, CONTROL_PLANE_WITH_ETCD),
        ("w1", 21, WORKER_BEHIND_JUMP_HOST),
        ("no", 22, WORKER),
    ]);
    site.lab.render(&file);
    let workstation = site.boot_workstation();
    the_inventory_groups_the_nodes_by_role(&workstation);

    let cp1 = boot_with_ssh(&workstation, "cp1", 11);
    let w1 = boot_with_ssh(&workstation, "w1", 21);
    set_up_jump_to_w1(&workstation);
    // The collection must work on a host without Python.
    w1.sh("rm /usr/bin/python3*");

    let cp1_before = state_with_uploads(&cp1);
    let w1_before = state_with_uploads(&w1);
    a_dry_run_shows_the_changes_and_no_secret(&workstation);
    a_failed_check_is_shown_and_is_not_a_change(&workstation);
    assert_eq!(state_with_uploads(&cp1), cp1_before);
    assert_eq!(state_with_uploads(&w1), w1_before);

    another_nodes_bundle_is_refused(&workstation);
    an_agent_with_the_wrong_checksum_is_refused(&workstation, &file);
    a_failed_bootstrap_gives_advice_and_removes_its_uploads(&workstation, &w1, &file);
    // Those three runs were limited to w1.
    assert_eq!(state_with_uploads(&cp1), cp1_before);
}

/// Gives SSH the key for the jump host, and makes it accept w1's host key under the name `localhost`.
fn set_up_jump_to_w1(workstation: &Host<'_>) {
    workstation.sh("cd /root/.ssh
         echo IdentityFile /root/key >config
         grep 0.21 known_hosts | sed s/10.77.0.21/localhost/ >localhost_keys
         cat localhost_keys >>known_hosts");
}

/// Returns the host's state, and any file that the collection has uploaded and not removed.
fn state_with_uploads(host: &Host<'_>) -> String {
    host.dump_state() + &host.sh("find /usr/local /run /home -mindepth 1 -path '*joinwright*' -o -name bundle")
}

fn the_inventory_groups_the_nodes_by_role(workstation: &Host<'_>) {
    let groups = workstation
        .run("LC_ALL=C.UTF-8 ansible-inventory -i /lab/share/out/inventory.yaml --list")
        .exits(0)
        .json();
    assert_eq!(groups["kube_control_plane"]["hosts"], json!(["cp1"]));
    assert_eq!(groups["etcd"]["hosts"], json!(["cp1"]));
    assert_eq!(groups["kube_node"]["hosts"], json!(["no", "w1"]));
}

fn a_dry_run_shows_the_changes_and_no_secret(workstation: &Host<'_>) {
    let playbook = run_playbook(workstation, "bootstrap --check --diff --limit cp1,w1 -vvv")
        .exits(0)
        .prints("+ETCD_NAME=")
        .prints("* install containerd");
    assert_eq!(changed_hosts(&playbook), ["cp1", "w1"]);
    assert_no_secret(workstation.lab, &playbook.to_string());
}

fn a_failed_check_is_shown_and_is_not_a_change(workstation: &Host<'_>) {
    let arguments = "check --limit w1 -e joinwright_check_only=runtime.kubernetes -e joinwright_check_wait=0";
    let playbook = run_playbook(workstation, arguments)
        .exits(2)
        .prints("\nFAIL runtime.kubernetes: kubeadm is not installed");
    assert!(changed_hosts(&playbook).is_empty());
}

fn another_nodes_bundle_is_refused(workstation: &Host<'_>) {
    let arguments = "bootstrap --limit w1 -e joinwright_bundle=/lab/share/out/archives/cp1.tar.gz";
    run_playbook(workstation, arguments).exits(2).prints("This host is w1");
}

fn an_agent_with_the_wrong_checksum_is_refused(workstation: &Host<'_>, file: &str) {
    // Point the agent's download URL at some other file, and keep the expected checksum.
    let with_wrong_agent_url = file.replace("/share/agent", "/share/cluster.yaml");
    workstation.lab.render(&with_wrong_agent_url);
    run_playbook(workstation, "bootstrap --limit w1")
        .exits(2)
        .prints("does not have the SHA-256");
}

/// With `packages: false`, `bootstrap` installs the agent and sets the hostname, and then fails for lack of kubeadm.
fn a_failed_bootstrap_gives_advice_and_removes_its_uploads(workstation: &Host<'_>, w1: &Host<'_>, file: &str) {
    workstation.lab.render(&with_packages(file, "false"));
    let playbook = run_playbook(workstation, "bootstrap --limit w1 -vvv")
        .exits(2)
        .prints("\nFAIL runtime.kubernetes")
        .prints("> Install the package");

    let journal = w1.sh("journalctl");
    assert_no_secret(workstation.lab, &format!("{playbook}{journal}"));

    // `cmp` fails unless the agent is installed. `find` must print nothing, which leaves only the hostname.
    let hostname_and_leftovers = w1.sh("cmp /usr/local/bin/joinwright-agent /lab/share/agent
         hostname
         find /run /usr/local /home -name '*joinwright-ansible*' -o -name 'bundle*'");
    assert_eq!(hostname_and_leftovers, "w1");
}
