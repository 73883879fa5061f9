//! Tests what the agent's service, `check` and `joinwright status` report about a running cluster.
//!
//! The service runs the checks periodically, and serves its metrics and /healthz on port 10291.

use joinwright_model::report::Report;
use joinwright_model::report::Status::{Pass, Skip, Warn};
use joinwright_tests::five_nodes::apply_and_wait_for_service;
use joinwright_tests::{CommandOutput, Host, MACHINE_DEPENDENT_CHECKS};

use crate::shared_cluster::{Cluster, original_file};

/// The checks whose result depends on the machine's load, so that two runs may disagree.
const LOAD_DEPENDENT_CHECKS: [&str; 3] = ["etcd.fsync", "etcd.round-trip", "etcd.churn"];

/// The number of checks that the command `check` runs but the service does not: `cluster.services`, `join.ports-free`.
const COMMAND_ONLY_CHECK_COUNT: usize = 2;

/// A pod that never becomes ready, and two Services for it. Only the Service `twin` lists unready pods.
const UNREADY_POD_AND_SERVICES: &str = "\
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports: [{port: 80}]
  selector: {app: web}
---
apiVersion: v1
kind: Service
metadata: {name: twin}
spec:
  ports: [{port: 80}]
  selector: {app: web}
  clusterIP: None
  publishNotReadyAddresses: true
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: w1
  terminationGracePeriodSeconds: 0
  containers:
    - name: app
      image: registry.k8s.io/pause:3.10.1
      readinessProbe: {tcpSocket: {port: 80}}
";

fn run_status(admin: &Host<'_>, arguments: &str) -> CommandOutput {
    admin.run(&format!("joinwright status /lab/share/cluster.yaml {arguments}"))
}

/// Returns how many runs of the checks the service has finished.
fn finished_runs(host: &Host<'_>) -> f64 {
    host.metric("rounds_total")
}

/// Waits until the service has finished more than `count` runs of the checks.
fn wait_for_more_runs_than(host: &Host<'_>, count: f64) {
    host.wait_until(&format!(
        "test $(curl -fsS localhost:10291/metrics | grep -oP '^joinwright_rounds_total \\K.*') -gt {count}"
    ));
}

/// Makes the service run all its checks now, and waits until it has.
fn rerun_service_checks(host: &Host<'_>) {
    // Let the service's first run finish, so that it is not mistaken for the run that the reload starts.
    wait_for_more_runs_than(host, 0.0);
    let runs_before = finished_runs(host);
    host.sh("systemctl reload joinwright-agent");
    wait_for_more_runs_than(host, runs_before);
}

/// Whether some line of `text` contains all of `words`.
fn has_line(text: &str, words: &[&str]) -> bool {
    text.lines().any(|line| words.iter().all(|word| line.contains(word)))
}

#[track_caller]
fn assert_has_line(text: &str, words: &[&str]) {
    assert!(has_line(text, words), "no line with {words:?} in:\n{text}");
}

#[test]
fn forwarding_that_is_turned_off_shows_everywhere_after_the_next_run() {
    let cluster = Cluster::lock();
    let [.., w1, _] = &cluster.hosts;
    cluster.render_and_apply(&(original_file() + "agent: {interval: 10s}"));
    w1.wait_until("curl -fsS localhost:10291/metrics | grep -x 'joinwright_interval_seconds 10'");

    turning_forwarding_off_is_reported(&cluster.admin, w1);
    turning_forwarding_on_clears_the_report(&cluster.admin, w1);

    // The journal has one line for each change of status, however many times the checks ran.
    for status in ["fail", "pass"] {
        let logged = w1.sh(&format!(
            "journalctl -q -o cat CHECK_ID=kernel.ip-forward CHECK_STATUS={status}"
        ));
        assert_eq!(logged.lines().count(), 1, "{status}: {logged}");
    }

    w1.sh("curl -fsS localhost:10291/metrics | promtool check metrics");
    cluster.render_and_apply(&original_file());
}

/// Sets `net.ipv4.ip_forward`, and waits until the service must have seen it.
fn set_forwarding(host: &Host<'_>, value: u8) {
    host.sh(&format!("sysctl net.ipv4.ip_forward={value}"));
    // A run that is under way may have read the old value, so wait until two more runs have finished.
    wait_for_more_runs_than(host, finished_runs(host) + 1.0);
}

/// The failure shows in the Node's condition and events, the metrics, /healthz and `status`.
fn turning_forwarding_off_is_reported(admin: &Host<'_>, w1: &Host<'_>) {
    set_forwarding(w1, 0);

    let node = admin.sh("kubectl describe node w1");
    assert_has_line(
        &node,
        &["JoinwrightProblem", "True", "kernel.ip-forward: IPv4 forwarding"],
    );
    assert_has_line(&node, &["Warning", "CheckFailed", "kernel.ip-forward"]);

    let failing = w1.metric(r#"check_status{check="kernel.ip-forward",status="fail"}"#);
    assert_eq!(failing, 1.0);
    let health = w1.sh("curl -sS localhost:10291/healthz");
    assert!(health.contains("kernel.ip-forward"), "{health}");
    run_status(admin, "").exits(1).prints("FAIL kernel.ip-forward on w1");

    // The service only reports, and fixes nothing.
    assert_eq!(w1.sh("sysctl -n net.ipv4.ip_forward"), "0");
}

/// The Node's condition no longer names the check, and an event and the metrics say that it passes.
fn turning_forwarding_on_clears_the_report(admin: &Host<'_>, w1: &Host<'_>) {
    set_forwarding(w1, 1);

    let node = admin.sh("kubectl describe node w1");
    assert_has_line(&node, &["JoinwrightProblem"]);
    assert!(!has_line(&node, &["JoinwrightProblem", "ip-forward"]), "{node}");
    assert_has_line(&node, &["Normal", "CheckPassed", "kernel.ip-forward"]);

    let passing = w1.metric(r#"check_status{check="kernel.ip-forward",status="pass"}"#);
    assert_eq!(passing, 1.0);
}

#[test]
fn the_service_can_be_killed_safely_and_its_sandbox_changes_no_result() {
    let cluster = Cluster::lock();
    let [_, cp2, _, w1, _] = &cluster.hosts;
    for host in [cp2, w1] {
        killing_the_service_restarts_nothing_else(host);
        the_service_agrees_with_the_check_command(&cluster.admin, host);
    }
}

/// systemd restarts the killed service, and the cluster's processes keep their PIDs.
fn killing_the_service_restarts_nothing_else(host: &Host<'_>) {
    let print_cluster_pids = "systemctl show -p MainPID kubelet containerd; pgrep -x 'etcd|kube-apiserver' || true";
    let print_agent_pid = "systemctl show --value -p MainPID joinwright-agent";
    let cluster_pids = host.sh(print_cluster_pids);
    let old_agent_pid = host.sh(print_agent_pid);

    host.sh("systemctl kill -s KILL joinwright-agent");
    host.wait_until(&format!(
        "systemctl is-active joinwright-agent && test $({print_agent_pid}) != {old_agent_pid}"
    ));
    assert_eq!(host.sh(print_cluster_pids), cluster_pids);
}

/// The service runs in a systemd sandbox, and `check` does not. Each check must have the same status in both.
fn the_service_agrees_with_the_check_command(admin: &Host<'_>, host: &Host<'_>) {
    let checked = host
        .check_when_settled()
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
    rerun_service_checks(host);
    let status = run_status(admin, &format!("--node {} -o json", host.name)).json();
    let service_report: Report = serde_json::from_value(status["nodes"][0]["report"].clone()).unwrap();

    for finding in &service_report.findings {
        if !LOAD_DEPENDENT_CHECKS.contains(&finding.id.as_str()) {
            assert_eq!(finding.status, checked.finding(&finding.id).status, "{finding:?}");
        }
    }
    assert_eq!(
        service_report.findings.len() + COMMAND_ONLY_CHECK_COUNT,
        checked.report.findings.len()
    );
}

#[test]
fn a_service_without_endpoints_is_explained() {
    let cluster = Cluster::lock();
    let admin = &cluster.admin;
    let [_, cp2, ..] = &cluster.hosts;

    cluster.lab.write("web.yaml", UNREADY_POD_AND_SERVICES);
    admin.sh("kubectl create -f /lab/share/web.yaml");
    // Wait until the pod runs, and `twin` lists its address.
    admin.wait_until("kubectl get endpointslices | grep '^twin.*10.244' && kubectl get pod web | grep Running");
    let checked = cp2.check("--only cluster.services");
    admin.sh("kubectl delete -f /lab/share/web.yaml");

    let explanations = [
        "default/web has no endpoints",
        "readiness probe",
        "twin lists the same pods",
        "publishNotReadyAddresses",
    ];
    checked.assert_finding("cluster.services", Warn, &explanations);

    // With the Services deleted, the warning goes away. --strict makes --wait treat a warning as a failure.
    cp2.check("--only cluster.services --strict --wait 60s")
        .assert_finding("cluster.services", Pass, &[]);
}

#[test]
fn a_changed_setting_is_named_and_the_advice_rolls_it_out() {
    let cluster = Cluster::lock();
    let [_, cp2, _, w1, _] = &cluster.hosts;

    // A kubelet setting changes, and only cp2 gets its new bundle. The waiver turns the problem that `peer.settings`
    // would report into a skip.
    let edited_file = original_file().replace("kubeletConfiguration: {", "kubeletConfiguration: {syncFrequency: 2m, ");
    let waiver = "agent: {waive: {peer.settings: rolling out}}";
    cluster.lab.render(&(edited_file + waiver));
    apply_and_wait_for_service(cp2);

    // `status` names the nodes whose bundle is outdated, and the node whose agent does not answer.
    w1.sh("systemctl stop joinwright-agent");
    let status = run_status(&cluster.admin, "");
    w1.sh("systemctl start joinwright-agent");
    status
        .prints("unreachable")
        .prints("UNKNOWN agent on w1")
        .prints("WARN bundle on cp1, cp3, w2");
    cp2.check("--only peer.settings")
        .assert_finding("peer.settings", Skip, &["waived: rolling out"]);

    // `converge` uploads the setting, after which the cluster agrees with cp2's bundle.
    cp2.check("--only drift.settings").assert_finding(
        "drift.settings",
        Warn,
        &["differs in syncFrequency", "converge"],
    );
    cp2.agent("converge").exits(0);
    cp2.check("--only drift.settings")
        .assert_finding("drift.settings", Pass, &[]);

    // Later tests share the cluster, so upload the original settings again.
    cluster.render_and_apply(&original_file());
    cp2.agent("converge").exits(0);
}
