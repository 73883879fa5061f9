//! Tests that a pool's node is an ordinary worker after its join, and that a pod cannot misuse the pool's credential.

use joinwright_model::report::Status::Fail;
use joinwright_tests::five_nodes::boot_with_images;
use joinwright_tests::{Host, Lab, MACHINE_DEPENDENT_CHECKS, flannel_stand_in};

use crate::*;

const AGENT_PKI: &str = "/etc/joinwright/agent";

fn file(nodes: &[(&str, u8, &str)], tier: &str) -> String {
    let keys = format!(
        "subnet: 10.77.0.0/24, labels: {{node-restriction.kubernetes.io/tier: {tier}}}, taints: [{tier}:PreferNoSchedule], \
         kubeletExtraArgs: {{max-pods: 3{}}}",
        tier.len()
    );
    file_with_pool(nodes, &keys)
        .replace("cni: flannel", "cni: {name: flannel, manifest: flannel.yaml}")
        .replace("  skipPhases: [addon/coredns]\n", "")
        .replace(
            "kubeletConfiguration: {",
            "kubeletConfiguration: {serverTLSBootstrap: true, ",
        )
}

#[test]
fn a_pools_node_is_an_ordinary_worker() {
    let lab = Lab::default();
    lab.write("flannel.yaml", flannel_stand_in());
    lab.render(&file(&[CP1], "one"));
    let cp1 = bootstrap_cp1(&lab, "ufw");
    let host = boot_with_images(&lab, "a", 101);
    host.enable_firewall("firewalld");
    let name = join_pool(&host);

    status_and_verify_include_it(&cp1, &name);
    a_pod_with_the_credential_gets_no_certificate(&cp1, &host, &name);
    converge_brings_the_pools_new_bundle_into_effect(&cp1, &host, &name);
    the_timer_renews_its_certificate(&cp1, &host);
    an_expired_certificate_is_replaced_by_enrolling_again(&cp1, &host, &name);
    at_a_new_address_it_says_so_and_enrols_again(&cp1, &host, &name);
    a_removed_node_is_shut_out_and_a_refusal_leaves_it_as_it_is(&cp1, &host);
    its_pool_cannot_leave_the_bundle_before_it_has(&cp1, &host);
    a_new_listed_worker_needs_no_other_delivery(&cp1);
}

fn joinwright(cp1: &Host<'_>, command: &str, flags: &str) -> CommandOutput {
    cp1.run(&format!("joinwright {command} /lab/share/cluster.yaml {flags}"))
}

/// `verify` reads logs and runs commands in pods, which needs the kubelet's serving certificate to be approved.
fn status_and_verify_include_it(cp1: &Host<'_>, name: &str) {
    cp1.wait_until(&format!("kubectl get --raw /api/v1/nodes/{name}/proxy/healthz"));
    joinwright(cp1, "verify", "").exits(0);
    let pods = cp1.lab.host("a", 101).sh("journalctl -u containerd -q");
    assert!(pods.contains("verify-1"), "{pods}");

    for host in [cp1, &cp1.lab.host("a", 101)] {
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
    }
    for selector in ["pool-web", name] {
        let status = joinwright(cp1, "status", &format!("--fresh -o json --node {selector}")).json();
        let [node] = &status["nodes"].as_array().unwrap()[..] else {
            panic!("{status:#}")
        };
        assert_eq!(node["name"], name);
        assert!(node["bundle"] == "current" && node["inEffect"] == true, "{node:#}");
    }
}

/// The requests are sent from the network namespace of a real pod, so they arrive from its node's address.
fn a_pod_with_the_credential_gets_no_certificate(cp1: &Host<'_>, host: &Host<'_>, name: &str) {
    cp1.start_web_server_pod("thief", &cp1.lab.host(name, 101));
    let pid = host.wait_until("pgrep -f '^/bin/busybox httpd'");
    let key = host.sh(
        r"openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out /root/key
          openssl req -new -key /root/key -subj / -outform DER | od -An -vtx1 | tr -d ' \n'",
    );
    let ask = |route: &str, body: &str| {
        host.run(&format!(
            "cd /lab/share/out/nodes/pool-web/files{AGENT_PKI}
             nsenter -t {pid} -n curl -sS --cacert ca.crt --cert enrolment.crt --key enrolment.key -d '{body}' \
               https://10.77.0.11:10290/v1/{route}"
        ))
        .exits(0)
    };
    let for_address = |number: u8| format!(r#"{{"addresses": ["10.77.0.{number}"], "signingRequest": "{key}"}}"#);

    ask("enrolment-offer", &for_address(101)).prints("addressInUse");
    ask("enrol", &for_address(101)).prints("another agent answers the call back");
    ask("enrol", &for_address(102)).prints("comes from 10.77.0.101");
    // It can read its node's public key from a handshake, but cannot sign for that key.
    let node_key = host.sh(&format!(
        r"openssl pkey -in {AGENT_PKI}/node.key -pubout -outform DER | od -An -vtx1 | tr -d ' \n'"
    ));
    let key_start = key.find(&node_key[..32]).unwrap();
    let own_key = &key[key_start..key_start + node_key.len()];
    ask("enrol", &for_address(101).replace(own_key, &node_key)).prints("no valid certificate signing request");
    for route in ["pass", "renew", "hello", "leave-pool"] {
        ask(route, &format!("\"{key}\"")).prints("it may ask for nothing else");
    }

    // A pod with a hostPort can answer the call back.
    host.sh("systemctl stop joinwright-agent
             openssl req -x509 -key /root/key -subj / -out /root/crt
             systemd-run -q -u thief openssl s_server -www -accept 10290 -cert /root/crt -key /root/key");
    host.wait_until("ss -Hltn sport = 10290 | grep .");
    ask("enrol", &for_address(101)).prints("addressInUse");
    host.sh("systemctl stop thief; systemctl start joinwright-agent");

    assert_eq!(stored_size(cp1, "web"), "1");
    host.check("--only identity.enrolment").assert_clean();
    cp1.sh("kubectl delete pod thief");
}

fn converge_brings_the_pools_new_bundle_into_effect(cp1: &Host<'_>, host: &Host<'_>, name: &str) {
    cp1.lab.render(&file(&[CP1], "second"));
    joinwright(cp1, "status", "--node pool-web").prints("older than the last render");
    cp1.converge("").exits(0);
    host.agent(&format!("converge {POOL_BUNDLE}")).exits(0);

    assert_eq!(nodes_with(cp1, "node-restriction.kubernetes.io/tier=second"), name);
    let fields = "{.spec.taints[*].key} {.status.capacity.pods}";
    cp1.wait_until(&format!(
        "kubectl get node {name} -o 'jsonpath={fields}' | grep -x 'second 36'"
    ));
    host.agent("converge --dry-run").exits(0);
}

/// Replaces the host's certificate with one that is valid between two times, such as `-300 days`.
fn backdate_certificate(host: &Host<'_>, from: &str, until: &str) {
    host.sh(&format!(
        r#"cd {AGENT_PKI}
           ca=/lab/share/secrets/lab/pool-ca
           at() {{ date -ud "$1" +%Y%m%d%H%M%SZ; }}
           openssl x509 -in node.crt -CA $ca.crt -CAkey $ca.key -not_before $(at '{from}') -not_after $(at '{until}') >new
           cat new $ca.crt >node.crt
           rm new
           systemctl restart joinwright-agent"#
    ));
}

/// Waits until the agent serves a certificate that is valid for another 300 days.
fn wait_until_agent_has_new_certificate(cp1: &Host<'_>) {
    let seconds = 300 * 24 * 3600;
    cp1.wait_until(&format!(
        "{{ openssl s_client -connect 10.77.0.101:10290 2>&1 || true; }} | openssl x509 -checkend {seconds}"
    ));
}

fn the_timer_renews_its_certificate(cp1: &Host<'_>, host: &Host<'_>) {
    host.agent("renew-certificate").exits(0).prints("No change");
    backdate_certificate(host, "-200 days", "+165 days");
    // As at a boot.
    host.sh("systemctl restart joinwright-renew-certificate.timer");
    wait_until_agent_has_new_certificate(cp1);
    host.check_when_settled()
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

fn an_expired_certificate_is_replaced_by_enrolling_again(cp1: &Host<'_>, host: &Host<'_>, name: &str) {
    let kubelet = || host.sh("systemctl show -p MainPID kubelet");
    let kubelet_before = kubelet();
    backdate_certificate(host, "-400 days", "-35 days");
    host.check("--only pki.validity")
        .assert_finding("pki.validity", Fail, &["with the pool's bundle"]);

    assert_eq!(join_pool(host), name);
    wait_until_agent_has_new_certificate(cp1);
    assert_eq!(kubelet(), kubelet_before);
}

fn at_a_new_address_it_says_so_and_enrols_again(cp1: &Host<'_>, host: &Host<'_>, old_name: &str) {
    host.sh("ip -4 address flush dev eth0
             ip address add 10.77.0.102/24 dev eth0
             ip route add default via 10.77.0.254");
    host.check("--only identity.address").assert_finding(
        "identity.address",
        Fail,
        &["this host's address has changed", "joinwright-agent reset"],
    );
    assert_refused(host, POOL_BUNDLE, "its address has changed to 10.77.0.102");

    // The kubelet goes on under the old name, so nobody else can enrol at the old address.
    let newcomer = cp1.lab.boot("newcomer", 103);
    newcomer.sh("ip -4 address flush dev eth0; ip address add 10.77.0.101/24 dev eth0");
    cp1.sh("ip neighbour flush all");
    assert_refused(
        &newcomer,
        POOL_BUNDLE,
        &format!("the Node {old_name}, whose kubelet is running"),
    );
    newcomer.wipe();

    // The host is not taken for a clone of itself.
    let machine_id = host.sh("cat /etc/machine-id");
    host.agent("reset --yes").exits(0);
    cp1.agent(&format!("node remove {old_name} --yes --no-drain")).exits(0);
    let new_name = join_pool(host);
    assert_eq!(host.sh("cat /etc/machine-id"), machine_id);
    assert_ne!(new_name, old_name);
    let address = cp1.sh(&format!(
        "kubectl get node {new_name} -o 'jsonpath={{.status.addresses[0].address}}'"
    ));
    assert_eq!(address, "10.77.0.102");
}

fn a_removed_node_is_shut_out_and_a_refusal_leaves_it_as_it_is(cp1: &Host<'_>, host: &Host<'_>) {
    let name = host.sh("hostname");
    cp1.agent(&format!("node remove {name} --yes --no-drain")).exits(0);
    host.wait_until("{ joinwright-agent check --only peer.agents || true; } | grep 'is no longer enrolled'");
    host.agent("check --only identity,peer")
        .prints("FAIL identity.enrolment")
        .prints(" 1 failed");

    cp1.lab
        .render(&file(&[CP1], "second").replace("name: web,", "name: web, closed: true,"));
    assert_refused(host, POOL_BUNDLE, "the pool web is closed");
    assert_eq!(host.state_of_unit("joinwright-agent"), "active");

    cp1.lab.render(&file(&[CP1], "second"));
    host.agent(&format!("bootstrap {POOL_BUNDLE} --repair")).exits(0);
    assert_eq!(nodes_with(cp1, "node-restriction.kubernetes.io/tier"), name);
}

fn its_pool_cannot_leave_the_bundle_before_it_has(cp1: &Host<'_>, host: &Host<'_>) {
    let assert_shuts_out = |file: &str| {
        cp1.lab.render(file);
        cp1.agent(&format!("apply {}", cp1.bundle()))
            .exits(1)
            .prints(&format!("which shuts out {}", host.sh("hostname")));
    };
    // The pool may move to another subnet, as long as the firewalls still let its node in.
    let moved = file(&[CP1], "second").replace("subnet: 10.77.0.0/24", "subnet: 10.77.0.0/26");
    cp1.lab.render(&moved);
    joinwright_tests::five_nodes::apply_and_wait_for_service(cp1);
    assert_shuts_out(&moved.replace("10.77.0.0/24", "10.77.0.0/26"));
    assert_shuts_out(&file(&[CP1], "second").replace("pools:", "x-pools:"));

    assert_eq!(stored_size(cp1, "web"), "1");
    host.agent("reset --yes").exits(0);
    assert_eq!(stored_size(cp1, "web"), "0");

    assert_eq!(nodes_with(cp1, "node-role.kubernetes.io/worker"), "");
    assert_eq!(host.sh(&format!("ls {AGENT_PKI}")), "ca.crt");
    host.wipe();
    cp1.apply();
    assert_eq!(cp1.sh(&format!("cd {AGENT_PKI}; echo *.key")), "node.key");
}

fn a_new_listed_worker_needs_no_other_delivery(cp1: &Host<'_>) {
    let lab = cp1.lab;
    let keys = "roles: worker, labels: {node-role.kubernetes.io/gpu: ''}, taints: [gpu=yes:PreferNoSchedule]";
    lab.render(&file(&[CP1, ("w1", 21, keys)], "second"));
    let w1 = boot_with_images(lab, "w1", 21);
    w1.bootstrap("--timeout 4m").exits(0);
    assert_eq!(nodes_with(cp1, "node-role.kubernetes.io/gpu"), "w1");
    cp1.wait_until("kubectl get --raw /api/v1/nodes/w1/proxy/healthz");
    cp1.run("grep w1 /var/lib/joinwright/node.json").exits(1);

    // Its certificate says which labels it may have, so it cannot give itself others.
    lab.render(&file(&[CP1, ("w1", 21, &keys.replace("/gpu", "/fast"))], "second"));
    w1.converge("").exits(0);
    assert_eq!(
        nodes_with(cp1, "node-role.kubernetes.io/fast,!node-role.kubernetes.io/gpu"),
        "w1"
    );
    w1.sh("cp -r /lab/share/out/nodes/w1 /root/edited; sed -i s,io/fast,io/own, /root/edited/node.json");
    w1.agent("converge /root/edited --timeout 20s")
        .prints("other labels or taints for w1");
    assert_eq!(nodes_with(cp1, "node-role.kubernetes.io/own"), "");

    // Once it has left the cluster file, the control plane's next bundle revokes it.
    lab.render(&file(&[CP1], "second"));
    joinwright_tests::five_nodes::apply_and_wait_for_service(cp1);
    w1.agent("reset --yes")
        .exits(0)
        .prints("this certificate has been revoked");
}
