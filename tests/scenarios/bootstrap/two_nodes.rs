//! Tests the agent's service beside a real kubelet and API server, on a shared cluster of two nodes.

use std::sync::{LazyLock, Mutex, PoisonError};

use joinwright_tests::five_nodes::{STACKED, WORKER, boot_with_images};
use joinwright_tests::{Host, Lab, cluster_file, in_parallel};

/// Held by the test that is using the cluster.
static CLUSTER_LOCK: Mutex<()> = Mutex::new(());

/// The simulated hosts of the cluster, which the first test to need them sets up. A host's number, such as 11, is the
/// last part of its address.
static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::with_cluster_file(&cluster_file(&[("cp1", 11, STACKED), ("w1", 21, WORKER)]));
    let control_plane_numbers = [11];
    lab.boot_load_balancer(&control_plane_numbers);
    let hosts = [boot_with_images(&lab, "cp1", 11), boot_with_images(&lab, "w1", 21)];
    in_parallel(&hosts, |host| host.bootstrap("").exits(0));
    lab
});

/// Prints the status and reason of the condition that w1's agent sets on its Node.
const PRINT_CONDITION: &str = r#"kubectl get node w1 \
    -o 'jsonpath={range .status.conditions[?(@.type=="JoinwrightProblem")]}{.status} {.reason}{end}'"#;

/// Prints the failed TLS handshakes that the kubelet, containerd and the pods have logged.
const PRINT_FAILED_HANDSHAKES: &str = "{ journalctl -q -u kubelet -u containerd; cat /var/log/pods/*/*/*.log; } |
    grep -E 'TLS handshake error|rejected connection|ignoring common name' || true";

/// Asks cp1's agent to delete this host's Node, as `reset` does. The request's body is the machine-id as a JSON string.
const REQUEST_NODE_DELETION: &str = r#"pki=/etc/joinwright/agent
    curl -fsS --cacert $pki/ca.crt --cert $pki/node.crt --key $pki/node.key \
      -d "\"$(cat /etc/machine-id)\"" https://10.77.0.11:10290/v1/leave"#;

/// Calls `test(admin, cp1, w1)`, where `admin` is the load balancer's host, which has kubectl.
///
/// The test must leave the cluster working.
fn with_cluster(test: impl FnOnce(&Host<'_>, &Host<'_>, &Host<'_>)) {
    let _guard = CLUSTER_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let admin = LAB.host("lb", 10);
    let w1 = LAB.host("w1", 21);
    wait_until_kubelet_has_reported(&admin, &w1);
    test(&admin, &LAB.host("cp1", 11), &w1);
}

/// Waits until w1 has a lease, and its Node has the host's machine-id. If an earlier test reinstalled w1, the Node
/// keeps the old machine-id until the new kubelet first reports its status.
fn wait_until_kubelet_has_reported(admin: &Host<'_>, w1: &Host<'_>) {
    let machine_id = w1.sh("cat /etc/machine-id");
    admin.wait_until(&format!(
        "kubectl -n kube-node-lease get lease w1
         kubectl get node w1 -o 'jsonpath={{.status.nodeInfo.machineID}}' | grep -x {machine_id}"
    ));
}

/// Sets the time at which w1's lease was last renewed.
fn set_lease_renew_time(admin: &Host<'_>, time: &str) {
    admin.sh(&format!(
        r#"kubectl -n kube-node-lease patch lease w1 -p '{{"spec": {{"renewTime": "{time}.000000Z"}}}}'"#
    ));
}

/// Returns the host's log lines about failed handshakes that cp1 or w1 may have caused.
fn failed_handshakes_from_nodes(host: &Host<'_>) -> Vec<String> {
    // cp1 is 10.77.0.11, and w1 is 10.77.0.21. The last two markers are for etcd's log.
    let markers = [
        "from 10.77.0.11:",
        "from 10.77.0.21:",
        r#"addr":"10.77.0.11:"#,
        "common name",
    ];
    host.sh(PRINT_FAILED_HANDSHAKES)
        .lines()
        .filter(|line| markers.iter().any(|marker| line.contains(marker)))
        .map(str::to_owned)
        .collect()
}

/// Sends plain text from `admin` to a TLS port of `host`, and waits until that failure is logged. This shows that the
/// log records failed handshakes, and that it is up to date.
fn wait_until_log_is_current(admin: &Host<'_>, host: &Host<'_>, port: u16) {
    // 10.77.0.10 is the address of `admin`.
    let count_failures =
        format!("{{ {PRINT_FAILED_HANDSHAKES}; }} | grep -cE '10.77.0.10:.*does not look like a TLS' || true");
    let count_before = host.sh(&count_failures);
    admin.sh(&format!(
        "echo 'no TLS at all' | socat -u - TCP:{}:{port}",
        host.address()
    ));
    host.wait_until(&format!("test $({count_failures}) -gt {count_before}"));
}

#[test]
fn a_clean_stop_makes_the_condition_unknown() {
    with_cluster(|admin, _, w1| {
        // The reasons that a running agent gives all start with "Check".
        let agent_is_reporting = format!("{PRINT_CONDITION} | grep Check");
        admin.wait_until(&agent_is_reporting);

        w1.sh("systemctl stop joinwright-agent");
        let condition = admin.sh(PRINT_CONDITION);
        let unit_result = w1.sh("systemctl show --value -p Result joinwright-agent");
        w1.sh("systemctl start joinwright-agent");

        assert_eq!(condition, "Unknown AgentStopped");
        assert_eq!(unit_result, "success");
        admin.wait_until(&agent_is_reporting);
    });
}

#[test]
fn checks_leave_no_failed_handshake_in_any_components_log() {
    with_cluster(|admin, cp1, w1| {
        w1.wait_until("ss -Hltn sport = 10250 | grep .");
        let failures_before = [cp1, w1].map(failed_handshakes_from_nodes);

        for _ in 0..3 {
            cp1.check("");
            w1.check("");
        }

        // These are the ports of etcd and the kubelet. The API server logs no failed handshakes by default.
        wait_until_log_is_current(admin, cp1, 2379);
        wait_until_log_is_current(admin, w1, 10250);
        assert_eq!([cp1, w1].map(failed_handshakes_from_nodes), failures_before);
    });
}

#[test]
fn a_lease_that_is_renewed_with_old_dates_keeps_the_node() {
    with_cluster(|admin, _, w1| {
        // The test stands in for a kubelet whose clock is years behind: it renews the lease with dates in 2001. After
        // each renewal it asks for the Node's deletion, which must be refused.
        w1.sh("systemctl stop kubelet");
        let replies = ["2001-01-01T00:00:00", "2001-01-01T00:00:10"].map(|time| {
            set_lease_renew_time(admin, time);
            w1.sh(REQUEST_NODE_DELETION)
        });
        w1.sh("systemctl start kubelet");

        // "held" is the protocol's reply for a node name that is in use.
        assert!(replies.iter().all(|reply| reply.contains("held")), "{replies:?}");
        admin.sh("kubectl get node w1");
    });
}

#[test]
fn a_host_that_died_with_a_fast_clock_can_rejoin() {
    with_cluster(|admin, _, w1| {
        w1.cut_power();
        // The lease seems valid for centuries, but nothing renews it. So the reinstalled host may take the name.
        set_lease_renew_time(admin, "2999-01-01T00:00:00");

        boot_with_images(w1.lab, "w1", 21)
            .bootstrap("--timeout 3m")
            .exits(0)
            .prints("kubeadm join");
    });
}
