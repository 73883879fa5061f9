//! Tests the secrets folder, and the commands `secrets` and `kubeconfig`.
//!
//! The secrets folder, `secrets/CLUSTER`, holds the CAs and each node's certificates. In a render's result,
//! `needApply` lists the nodes whose rendered files have changed.
//! A `Project` is a temporary folder with a cluster file.

use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::pki::parse_private_key;
use joinwright_common::x509::Certificate;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;
use time::{Duration, OffsetDateTime};

use crate::project::{BAD_INPUT, CLUSTER, FAILED, Project, SUCCESS};

/// w1's agent certificate and key, in the project that an earlier release of joinwright rendered.
const W1_AGENT_FILE: &str = "secrets/stored/issued/w1/agent.pem";

fn parse_certificate(pem: &str) -> Certificate {
    Certificate::from_pem(pem.as_bytes()).unwrap()
}

/// Returns a new self-signed certificate and its key, in PEM.
fn generate_self_signed(is_ca: IsCa) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = is_ca;
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

/// The days until w1's certificate expires, according to `secrets status`.
fn days_left_for_w1(project: &Project) -> i64 {
    let status = project.run_json("secrets status cluster.yaml --node w1", SUCCESS);
    let certificates = status["certificates"].as_array().unwrap();
    let certificate = certificates.iter().find(|row| row["node"] == "w1").unwrap();
    certificate["daysLeft"].as_i64().unwrap()
}

#[test]
fn secrets_are_private_and_ignored_by_git() {
    let project = Project::rendered(CLUSTER);
    for (path, (mode, content)) in project.read_tree("secrets") {
        let is_folder = content.is_empty();
        assert_eq!(mode, if is_folder { 0o700 } else { 0o600 }, "{path}");
    }
    assert_eq!(project.read("secrets/demo/.gitignore"), "*\n");
    assert_eq!(project.read("out/.gitignore"), "*\n");

    let token = project.read("secrets/demo/bootstrap-token");
    for (path, (mode, content)) in project.read_all_files() {
        if content.contains("PRIVATE KEY") || content.contains(token.trim()) {
            assert_eq!(mode & 0o077, 0, "other users have access to {path}");
        }
    }
}

#[test]
fn new_keys_are_p256() {
    let project = Project::rendered(CLUSTER);
    for file in ["ca.key", "etcd/ca.key", "agent-ca.key", "sa.key", "issued/w1/agent.pem"] {
        let key = parse_private_key(project.read(&format!("secrets/demo/{file}")).as_bytes()).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256, "{file}");
    }
}

#[test]
fn a_ca_that_the_user_provides_is_used_unchanged() {
    let project = Project::new(CLUSTER);
    let (ca_certificate, ca_key) = generate_self_signed(IsCa::Ca(BasicConstraints::Unconstrained));
    project.write("secrets/demo/etcd/ca.crt", &ca_certificate);
    project.assert_refused("render cluster.yaml", BAD_INPUT, "etcd/ca.key is missing");

    let (_, unrelated_key) = generate_self_signed(IsCa::NoCa);
    project.write("secrets/demo/etcd/ca.key", unrelated_key);
    project.assert_refused("render cluster.yaml", BAD_INPUT, "etcd/ca.");

    project.write("secrets/demo/etcd/ca.key", ca_key);
    project.render();
    assert_eq!(project.read_bundle_file("cp2", "/etc/etcd/pki/ca.crt"), ca_certificate);
    let peer_certificate = parse_certificate(&project.read_bundle_file("cp2", "/etc/etcd/pki/peer.crt"));
    assert!(peer_certificate.is_issued_by(&parse_certificate(&ca_certificate)));
}

#[test]
fn a_certificate_that_is_not_a_ca_is_refused() {
    let project = Project::new(CLUSTER);
    let (certificate, key) = generate_self_signed(IsCa::ExplicitNoCa);
    project.write("secrets/demo/ca.crt", certificate);
    project.write("secrets/demo/ca.key", key);
    project.assert_refused("render cluster.yaml", BAD_INPUT, "ca.crt");
}

#[test]
fn renewing_changes_a_nodes_certificates_and_nothing_else() {
    let project = Project::rendered(&format!("{CLUSTER}pki: {{validity: 10d}}"));
    let ca_before = project.read("secrets/demo/ca.crt");
    assert!(days_left_for_w1(&project) <= 10);

    project.write("cluster.yaml", CLUSTER);
    project.run("secrets renew cluster.yaml --node w1", SUCCESS);

    assert!(days_left_for_w1(&project) >= 364);
    assert_eq!(project.render()["needApply"], json!(["w1"]));
    assert_eq!(project.read("secrets/demo/ca.crt"), ca_before);
}

#[test]
fn secrets_from_before_a_renewal_do_not_undo_it() {
    let project = Project::from_earlier_release();
    let before_renewal = project.read(W1_AGENT_FILE);
    project.run("secrets renew cluster.yaml", SUCCESS);
    project.render();
    let lock = project.read("cluster.lock");

    // The lock file records when w1's certificate was issued, so the older certificate is refused.
    project.write(W1_AGENT_FILE, &before_renewal);
    project.assert_refused("render cluster.yaml", FAILED, "an old copy");
    assert_eq!(project.read("cluster.lock"), lock);

    // Renewing again gets past the refusal.
    project.run("secrets renew cluster.yaml --node w1", SUCCESS);
    assert_eq!(project.render()["needApply"], json!(["w1"]));

    // This moves the recorded dates a thousand years ahead, as if a clock had been wrong.
    let from_the_future = project.read("cluster.lock").replace("issued: \"2", "issued: \"3");
    project.write("cluster.lock", from_the_future);
    project.render();
    assert!(
        !project.read("cluster.lock").contains("issued: \"3"),
        "a wrong clock must not block later renders"
    );
}

#[test]
fn complete_secrets_are_still_accepted_after_a_render_with_a_copy_that_lacks_a_node() {
    let project = Project::from_earlier_release();
    let original = project.read(W1_AGENT_FILE);
    std::fs::remove_file(project.path(W1_AGENT_FILE)).unwrap();
    assert!(project.render_notes().contains("w1 was rendered before"));

    project.write(W1_AGENT_FILE, &original);
    assert_eq!(project.render()["needApply"], json!(["w1"]));
}

#[test]
fn a_kubeconfig_is_valid_for_its_ttl() {
    let project = Project::new(CLUSTER);
    project.assert_refused("kubeconfig cluster.yaml", FAILED, "Run `joinwright render`");
    project.render();

    let (stdout, _) = project.run("kubeconfig cluster.yaml --ttl 2h", SUCCESS);
    let kubeconfig: serde_yaml::Value = serde_yaml::from_str(&stdout).unwrap();
    assert_eq!(
        kubeconfig["clusters"][0]["cluster"]["server"],
        "https://api.demo.example:6443"
    );

    let encoded = kubeconfig["users"][0]["user"]["client-certificate-data"]
        .as_str()
        .unwrap();
    let admin = Certificate::from_pem(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    assert!(admin.is_issued_by(&parse_certificate(&project.read("secrets/demo/ca.crt"))));
    let now = OffsetDateTime::now_utc();
    assert!(admin.is_valid_at(now + Duration::hours(1)));
    assert!(!admin.is_valid_at(now + Duration::hours(3)));
}
