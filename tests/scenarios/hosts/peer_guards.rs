//! Tests which callers the agent's port answers, and the limits on what they can ask for.
//!
//! The agents contact each other over HTTPS on port 10290. Each authenticates with the certificate in its bundle: the
//! files that `joinwright render` makes for its node. The `peer` checks make such requests.

use joinwright_model::report::Status::Fail;
use joinwright_tests::{CommandOutput, Host, Lab, cluster_file};
use serde_json::json;

use crate::{boot_with_agents, two_node_cluster_file, two_node_lab};

/// Returns curl's options for authenticating with the agent's certificate in `bundle`.
fn client_certificate_options(bundle: &str) -> String {
    let pki = format!("{bundle}/files/etc/joinwright/agent");
    format!("--cert {pki}/node.crt --key {pki}/node.key")
}

/// Posts `body` to cp1's agent, with the certificate in `bundle` if there is one.
///
/// The output is the reply, a space, and the HTTP status. The status is 000 if there was no reply.
fn post_to_cp1(host: &Host<'_>, bundle: Option<&str>, route: &str, body: &str) -> CommandOutput {
    let certificate = bundle.map(client_certificate_options).unwrap_or_default();
    host.run(&format!(
        "curl -sk -w ' %{{http_code}}' {certificate} -d {body} https://10.77.0.11:10290{route}"
    ))
}

#[test]
fn only_a_certificate_from_the_clusters_ca_gets_an_answer() {
    let lab = two_node_lab();
    let [cp1, w1] = boot_with_agents(&lab);
    // The same cluster file gets new CAs when it is rendered in another folder.
    lab.write("other/cluster.yaml", two_node_cluster_file());
    lab.joinwright(&["render", "other/cluster.yaml"]).exits(0);
    let other_bundle = "/lab/share/other/out/nodes/w1";

    // Only w1's own certificate gets a reply: the list of traffic that cp1's firewall blocks, which is empty.
    let ask_with = |bundle: Option<&str>| post_to_cp1(&w1, bundle, "/v1/rules", "null").stdout;
    assert_eq!(ask_with(None), " 000");
    assert_eq!(ask_with(Some(other_bundle)), " 000");
    assert_eq!(ask_with(Some(&w1.bundle())), "[] 200");

    w1.check(&format!("--bundle {other_bundle} --only peer"))
        .assert_finding("peer.agents", Fail, &["comes from another CA"])
        .assert_only_problems(&["peer.agents"]);

    assert_service_is_sandboxed(&cp1);
}

/// Asserts that the service has a seccomp filter, cannot gain privileges, and has only three capabilities:
/// CAP_DAC_READ_SEARCH, CAP_NET_ADMIN and CAP_NET_RAW.
fn assert_service_is_sandboxed(host: &Host<'_>) {
    let status = host.sh("pid=$(systemctl show --value -p MainPID joinwright-agent)
                          grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/$pid/status");
    assert_eq!(status, "CapEff:\t0000000000003004\nNoNewPrivs:\t1\nSeccomp:\t2");
}

#[test]
fn a_removed_node_is_refused_by_control_planes_and_workers() {
    // Each node's name, the last part of its address, and its roles as YAML.
    let nodes = [
        ("cp1", 11, "roles: control-plane"),
        ("w1", 21, "roles: worker"),
        ("w2", 22, "roles: worker"),
    ];
    let lab = Lab::with_cluster_file(&cluster_file(&nodes));
    let [cp1, w1, w2] = nodes.map(|(name, number, _)| lab.boot(name, number));
    w2.sh(&format!("cp -r {} /root/old", w2.bundle()));
    for host in [&cp1, &w1, &w2] {
        host.apply();
        host.start_service();
    }
    w2.check("--only peer --wait 60s").assert_clean();

    // Removing w2 from the cluster file revokes its certificate. Only cp1 gets a new bundle, so w1 must learn of the
    // revocation from cp1.
    lab.render(&cluster_file(&nodes[..2]));
    cp1.apply();
    let old_certificate = client_certificate_options("/root/old");
    for server in [&cp1, &w1] {
        let url = format!("https://{}:10290/v1/hello", server.address());
        w2.wait_until(&format!(
            "curl -sk {old_certificate} -d '{{}}' {url} | grep -x 'this certificate has been revoked'"
        ));
    }
    w2.check("--only peer").assert_finding(
        "peer.agents",
        Fail,
        &["cp1 says that this host's certificate has been revoked"],
    );
    w1.check("--only peer.agents")
        .assert_finding("peer.agents", Fail, &["w2's certificate has been revoked"]);

    // A rollback on cp1 undoes the revocation everywhere.
    cp1.agent("rollback").exits(0);
    w2.check("--only peer --wait 120s").assert_clean();
}

#[test]
fn a_callers_probes_requests_and_connections_are_limited() {
    let lab = two_node_lab();
    let [cp1, w1] = boot_with_agents(&lab);

    assert_only_required_traffic_is_probed(&w1);
    assert_bad_requests_are_refused(&w1);
    assert_idle_connections_are_limited(&lab, &cp1, &w1);
}

/// Asks cp1 to send five probes (test packets) to w1, and expects it to send only one. Of these ports, cp1 needs to
/// reach only the kubelet's, and a repeated port is probed once.
fn assert_only_required_traffic_is_probed(w1: &Host<'_>) {
    let ports = ["22/tcp", "53/udp", "2379/tcp", "10250/tcp", "10250/tcp"];
    let probes = ports.map(|port| json!({"traffic": port, "family": "IPv4"}));
    let request = json!({"nonce": vec![0; 16], "probes": probes});

    let sent_probes = post_to_cp1(w1, Some(&w1.bundle()), "/v1/send", &format!("'{request}'")).stdout;

    assert_eq!(sent_probes.matches("traffic").count(), 1, "{sent_probes}");
    assert!(sent_probes.contains("10250/tcp"), "{sent_probes}");
}

/// Sends four bad requests to cp1, and asserts the HTTP status of each reply.
fn assert_bad_requests_are_refused(w1: &Host<'_>) {
    w1.sh(r"head -c 70000 /dev/zero | tr '\0' a >/root/large");
    for (route, body, status) in [
        // The body is too large.
        ("/v1/echo", "@/root/large", " 413"),
        // A worker may not use this route.
        ("/v1/etcd-data", "null", " 403"),
        // The body is not JSON.
        ("/v1/watch", "nonsense", " 400"),
        // There is no such route.
        ("/v1/other", "null", " 404"),
    ] {
        post_to_cp1(w1, Some(&w1.bundle()), route, body).prints(status);
    }
}

/// Opens 200 idle connections to cp1 from a third host. cp1 must still answer w1, keep at most 16 of the idle
/// connections, and later close those too.
fn assert_idle_connections_are_limited(lab: &Lab, cp1: &Host<'_>, w1: &Host<'_>) {
    let idler = lab.boot("idler", 99);
    idler.sh(
        "systemd-run bash -c 'for n in {1..200}; do exec {fd}<>/dev/tcp/10.77.0.11/10290; done
                              touch /root/opened
                              sleep infinity'",
    );
    idler.wait_until("test -e /root/opened");

    w1.check("--only peer").assert_clean();

    let count_connections = "ss -Htn state established dst 10.77.0.99 | wc -l";
    let connection_count: u32 = cp1.sh(count_connections).parse().unwrap();
    assert!(connection_count <= 16, "cp1 keeps {connection_count} connections");
    cp1.wait_until(&format!("test $({count_connections}) = 0"));
}
