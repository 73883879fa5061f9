//! What the agent's port gives to whom.

use joinwright_model::report::Status::Fail;
use joinwright_tests::{Host, Lab, Ran, cluster_file};

use crate::{lab, serving, two_nodes};

/// Posts with the certificate in this bundle, and prints the answer and then its status.
fn post(host: &Host<'_>, bundle: &str, to: u8, route: &str, body: &str) -> Ran {
    let pki = format!("{bundle}/files/etc/joinwright/agent");
    let identity = if bundle.is_empty() {
        String::new()
    } else {
        format!("--cert {pki}/node.crt --key {pki}/node.key")
    };
    host.run(&format!(
        "curl -sk -w ' %{{http_code}}' {identity} -d {body} https://10.77.0.{to}:10290{route}"
    ))
}

#[test]
fn only_a_certificate_from_our_ca_gets_an_answer() {
    let lab = lab();
    let [cp1, w1] = serving(&lab);
    lab.write("other/cluster.yaml", two_nodes());
    lab.joinwright(&["render", "other/cluster.yaml"]).exits(0);
    let other = "/lab/share/other/out/nodes/w1";
    for bundle in ["", other] {
        assert_eq!(post(&w1, bundle, 11, "/v1/rules", "null").stdout, " 000");
    }
    assert_eq!(post(&w1, &w1.bundle(), 11, "/v1/rules", "null").stdout, "[] 200");
    w1.check(&format!("--bundle {other} --only peer"))
        .finds("peer.agents", Fail, &["comes from another CA"])
        .only(&["peer.agents"]);

    let status = cp1.sh(
        "grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/$(systemctl show --value -p MainPID joinwright-agent)/status",
    );
    assert_eq!(status, "CapEff:\t0000000000003004\nNoNewPrivs:\t1\nSeccomp:\t2");
}

#[test]
fn a_removed_node_is_refused_by_control_planes_and_workers() {
    let nodes = [
        ("cp1", 11, "roles: control-plane"),
        ("w1", 21, "roles: worker"),
        ("w2", 22, "roles: worker"),
    ];
    let lab = Lab::rendering(&cluster_file(&nodes));
    let [cp1, w1, w2] = nodes.map(|(name, number, _)| lab.boot(name, number));
    w2.sh(&format!("cp -r {} /root/old", w2.bundle()));
    for host in [&cp1, &w1, &w2] {
        host.apply();
        host.serve();
    }
    w2.check("--only peer --wait 60s").is_clean();
    lab.render(&cluster_file(&nodes[..2]));
    cp1.apply();
    for to in [11, 21] {
        let pki = "/root/old/files/etc/joinwright/agent";
        w2.wait_until(&format!("curl -sk --cert {pki}/node.crt --key {pki}/node.key -d '{{}}' https://10.77.0.{to}:10290/v1/hello | grep -x '.* has been revoked'"));
    }
    w2.check("--only peer").finds(
        "peer.agents",
        Fail,
        &["cp1 says that this host's certificate has been revoked"],
    );
    w1.check("--only peer.agents")
        .finds("peer.agents", Fail, &["w2's certificate has been revoked"]);
    cp1.agent("rollback").exits(0);
    w2.check("--only peer --wait 120s").is_clean();
}

#[test]
fn a_caller_gets_only_the_tables_ports_and_bounded_room() {
    let lab = lab();
    let [cp1, w1] = serving(&lab);
    let trial = |ports: &[&str]| {
        let probes: Vec<_> = ports
            .iter()
            .map(|port| serde_json::json!({"traffic": port, "family": "IPv4"}))
            .collect();
        format!("'{}'", serde_json::json!({"nonce": vec![0; 16], "probes": probes}))
    };
    let sent = post(
        &w1,
        &w1.bundle(),
        11,
        "/v1/send",
        &trial(&["22/tcp", "53/udp", "2379/tcp", "10250/tcp", "10250/tcp"]),
    )
    .stdout;
    assert_eq!(
        (sent.matches("traffic").count(), sent.contains("10250/tcp")),
        (1, true),
        "{sent}"
    );

    w1.sh("head -c 70000 /dev/zero | tr '\\0' a >/root/large");
    for (route, body, status) in [
        ("/v1/echo", "@/root/large", " 413"),
        ("/v1/etcd-data", "null", " 403"),
        ("/v1/watch", "nonsense", " 400"),
        ("/v1/other", "null", " 404"),
    ] {
        post(&w1, &w1.bundle(), 11, route, body).says(status);
    }

    // Idle connections from one address neither crowd out another, nor stay.
    let idler = lab.boot("idler", 99);
    idler.sh("systemd-run bash -c 'for n in {1..200}; do exec {fd}<>/dev/tcp/10.77.0.11/10290; done; touch /root/opened; sleep infinity'");
    idler.wait_until("test -e /root/opened");
    w1.check("--only peer").is_clean();
    let held = "ss -Htn state established dst 10.77.0.99 | wc -l";
    assert!(cp1.sh(held).parse::<u32>().unwrap() <= 16);
    cp1.wait_until(&format!("test $({held}) = 0"));
}
