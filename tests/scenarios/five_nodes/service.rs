//! What the service, `check` and `status` show of a joined cluster.

use joinwright_model::report::Report;
use joinwright_model::report::Status::{Pass, Skip, Warn};
use joinwright_tests::{Host, MACHINE, Ran};

use crate::formation::*;

fn status(admin: &Host<'_>, arguments: &str) -> Ran {
    admin.run(&format!("joinwright status /lab/share/cluster.yaml {arguments}"))
}

fn wait_for_more_rounds_than(host: &Host<'_>, rounds: f64) {
    host.wait_until(&format!(
        "test $(curl -fsS localhost:10291/metrics | grep -oP '^joinwright_rounds_total \\K.*') -gt {rounds}"
    ));
}

/// Has the service make a whole round now.
fn reload(host: &Host<'_>) {
    // Its first one may have begun long before.
    wait_for_more_rounds_than(host, 0.0);
    let rounds = host.metric("rounds_total");
    host.sh("systemctl reload joinwright-agent");
    wait_for_more_rounds_than(host, rounds);
}

#[test]
fn forwarding_that_is_turned_off_shows_everywhere_in_the_next_round() {
    let cluster = cluster();
    let (admin, w1) = (&cluster.admin, &cluster.hosts[3]);
    cluster.adopt(&(file(STACKED, &[]) + "agent: {interval: 10s}"));
    w1.wait_until("curl -fsS localhost:10291/metrics | grep -x 'joinwright_interval_seconds 10'");
    let logged = |status: &str| {
        w1.sh(&format!(
            "journalctl -q -o cat CHECK_ID=kernel.ip-forward CHECK_STATUS={status}"
        ))
    };
    // The round that is running may have looked already, so the one after it must show it.
    let after = |script: &str| {
        w1.sh(script);
        wait_for_more_rounds_than(w1, w1.metric("rounds_total") + 1.0);
        admin.sh("kubectl describe node w1")
    };

    let described = after("sysctl net.ipv4.ip_forward=0");
    let has_line = |text: &str, words: &[&str]| text.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(
        has_line(
            &described,
            &["JoinwrightProblem", "True", "kernel.ip-forward: IPv4 forwarding"]
        ),
        "{described}"
    );
    assert!(
        has_line(&described, &["Warning", "CheckFailed", "kernel.ip-forward"]),
        "{described}"
    );
    assert_eq!(
        w1.metric(r#"check_status{check="kernel.ip-forward",status="fail"}"#),
        1.0
    );
    assert!(w1.sh("curl -sS localhost:10291/healthz").contains("kernel.ip-forward"));
    status(admin, "").exits(1).says("FAIL kernel.ip-forward on w1");
    assert_eq!(w1.sh("sysctl -n net.ipv4.ip_forward"), "0");

    let described = after("sysctl net.ipv4.ip_forward=1");
    assert!(
        has_line(&described, &["JoinwrightProblem"]) && !has_line(&described, &["JoinwrightProblem", "ip-forward"]),
        "{described}"
    );
    assert!(
        has_line(&described, &["Normal", "CheckPassed", "kernel.ip-forward"]),
        "{described}"
    );
    assert_eq!(
        w1.metric(r#"check_status{check="kernel.ip-forward",status="pass"}"#),
        1.0
    );
    assert_eq!(
        [logged("fail"), logged("pass")].map(|lines| lines.lines().count()),
        [1, 1]
    );
    w1.sh("curl -fsS localhost:10291/metrics | promtool check metrics");
    cluster.adopt(&file(STACKED, &[]));
}

#[test]
fn the_sandbox_hides_nothing_and_the_services_death_disturbs_nothing() {
    let cluster = cluster();
    for host in [&cluster.hosts[1], &cluster.hosts[3]] {
        let others = || host.sh("systemctl show -p MainPID kubelet containerd; pgrep -x 'etcd|kube-apiserver' || true");
        let (before, own) = (others(), host.sh("systemctl show --value -p MainPID joinwright-agent"));
        host.sh("systemctl kill -s KILL joinwright-agent");
        host.wait_until(&format!("systemctl is-active joinwright-agent && test $(systemctl show --value -p MainPID joinwright-agent) != {own}"));
        assert_eq!(others(), before);

        let checked = host.check_when_settled().allowing(MACHINE).is_clean();
        reload(host);
        let shown = status(&cluster.admin, &format!("--node {} -o json", host.name)).json();
        let report: Report = serde_json::from_value(shown["nodes"][0]["report"].clone()).unwrap();
        let load = ["etcd.fsync", "etcd.round-trip", "etcd.churn"];
        for finding in report
            .findings
            .iter()
            .filter(|finding| !load.contains(&finding.id.as_str()))
        {
            assert_eq!(finding.status, checked.finding(&finding.id).status, "{finding:?}");
        }
        assert_eq!(report.findings.len() + 2, checked.report.findings.len());
    }
}

#[test]
fn a_service_without_endpoints_is_explained() {
    let cluster = cluster();
    let ports = "ports: [{port: 80}], selector: {app: web}";
    let objects = format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {{{ports}}}}}\n---\n\
         {{apiVersion: v1, kind: Service, metadata: {{name: twin}}, spec: {{{ports}, clusterIP: None, publishNotReadyAddresses: true}}}}\n---\n\
         {{apiVersion: v1, kind: Pod, metadata: {{name: web, labels: {{app: web}}}}, spec: {{nodeName: w1, terminationGracePeriodSeconds: 0, \
           containers: [{{name: app, image: 'registry.k8s.io/pause:3.10.1', readinessProbe: {{tcpSocket: {{port: 80}}}}}}]}}}}"
    );
    cluster.lab.write("web.yaml", format!("---\n{objects}"));
    cluster.admin.sh("kubectl create -f /lab/share/web.yaml");
    cluster
        .admin
        .wait_until("kubectl get endpointslices | grep '^twin.*10.244' && kubectl get pod web | grep Running");
    let checked = cluster.hosts[1].check("--only cluster.services");
    cluster.admin.sh("kubectl delete -f /lab/share/web.yaml");
    let causes = [
        "default/web has no endpoints",
        "readiness probe",
        "twin lists the same pods",
        "publishNotReadyAddresses",
    ];
    checked.finds("cluster.services", Warn, &causes);
    cluster.hosts[1]
        .check("--only cluster.services --strict --wait 60s")
        .finds("cluster.services", Pass, &[]);
}

#[test]
fn a_changed_setting_is_named_and_the_advice_brings_it_in() {
    let cluster = cluster();
    let (admin, [_, cp2, _, w1, _], plain) = (&cluster.admin, &cluster.hosts, file(STACKED, &[]));
    let changed = plain.replace("kubeletConfiguration: {", "kubeletConfiguration: {syncFrequency: 2m, ");
    cluster
        .lab
        .render(&(changed + "agent: {waive: {peer.settings: rolling out}}"));
    apply(cp2);
    w1.sh("systemctl stop joinwright-agent");
    let shown = status(admin, "");
    w1.sh("systemctl start joinwright-agent");
    shown
        .says("unreachable")
        .says("UNKNOWN agent on w1")
        .says("WARN bundle on cp1, cp3, w2");
    cp2.check("--only peer.settings")
        .finds("peer.settings", Skip, &["waived: rolling out"]);

    let checked = cp2
        .check("--only drift.settings")
        .finds("drift.settings", Warn, &["differs in syncFrequency"]);
    cp2.sh(checked
        .finding("drift.settings")
        .advice
        .as_ref()
        .unwrap()
        .split('`')
        .nth(1)
        .unwrap());
    cp2.check("--only drift.settings").finds("drift.settings", Pass, &[]);
    cluster.adopt(&plain);
}
