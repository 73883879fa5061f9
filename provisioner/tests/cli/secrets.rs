use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::x509::Certificate;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;

use crate::project::{CLUSTER, Project};

fn certificate(pem: &str) -> Certificate {
    Certificate::from_pem(pem.as_bytes()).unwrap()
}

/// A certificate and its key, in PEM.
fn own_ca(is_ca: IsCa) -> (String, String) {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.is_ca = is_ca;
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[test]
fn secrets_are_private_and_ignored_by_git() {
    let project = Project::rendered(CLUSTER);
    for (path, (mode, content)) in project.tree("secrets") {
        assert_eq!(mode, if content.is_empty() { 0o700 } else { 0o600 }, "{path}");
    }
    assert_eq!(
        [project.read("secrets/demo/.gitignore"), project.read("out/.gitignore")],
        ["*\n"; 2]
    );
    let token = project.read("secrets/demo/bootstrap-token");
    let open = project.tree("").into_iter().filter(|(_, (mode, _))| mode & 0o077 != 0);
    for (path, (_, content)) in open {
        assert!(
            !content.contains("PRIVATE KEY") && !content.contains(token.trim()),
            "{path}"
        );
    }
}

#[test]
fn a_ca_of_the_users_own_is_used_as_it_is() {
    let (project, (crt, key)) = (Project::new(CLUSTER), own_ca(IsCa::Ca(BasicConstraints::Unconstrained)));
    project.write("secrets/demo/etcd/ca.crt", &crt);
    project.refuses("render cluster.yaml", 2, "etcd/ca.key is missing");
    project.write("secrets/demo/etcd/ca.key", own_ca(IsCa::NoCa).1);
    project.refuses("render cluster.yaml", 2, "etcd/ca.");
    project.write("secrets/demo/etcd/ca.key", key);
    project.render("");
    assert_eq!(project.file_of("cp2", "/etc/etcd/pki/ca.crt"), crt);
    assert!(certificate(&project.file_of("cp2", "/etc/etcd/pki/peer.crt")).is_issued_by(&certificate(&crt)));
}

#[test]
fn a_certificate_that_is_no_ca_is_refused() {
    let (project, (crt, key)) = (Project::new(CLUSTER), own_ca(IsCa::ExplicitNoCa));
    project.write("secrets/demo/ca.crt", crt);
    project.write("secrets/demo/ca.key", key);
    project.refuses("render cluster.yaml", 2, "ca.crt");
}

#[test]
fn renewing_changes_a_nodes_certificates_and_nothing_else() {
    let project = Project::rendered(&format!("{CLUSTER}pki: {{validity: 10d}}"));
    let days = || {
        let status = project.json("secrets status cluster.yaml --node w1", 0);
        status["certificates"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["node"] == "w1")
            .unwrap()["daysLeft"]
            .as_i64()
            .unwrap()
    };
    let (before, ca) = (days(), project.read("secrets/demo/ca.crt"));
    project.write("cluster.yaml", CLUSTER);
    project.run("secrets renew cluster.yaml --node w1", 0);
    assert!(before <= 10 && days() >= 364);
    assert_eq!(project.render("")["needApply"], json!(["w1"]));
    assert_eq!(project.read("secrets/demo/ca.crt"), ca);
}

#[test]
fn secrets_from_before_a_renewal_do_not_undo_it() {
    let project = Project::stored();
    let (path, old) = (
        "secrets/stored/issued/w1/agent.pem",
        project.read("secrets/stored/issued/w1/agent.pem"),
    );
    project.run("secrets renew cluster.yaml", 0);
    project.render("");
    let lock = project.read("cluster.lock");
    project.write(path, &old);
    project.refuses("render cluster.yaml", 1, "an old copy");
    assert_eq!(project.read("cluster.lock"), lock);
    project.run("secrets renew cluster.yaml --node w1", 0);
    assert_eq!(project.render("")["needApply"], json!(["w1"]));

    project.write(
        "cluster.lock",
        project.read("cluster.lock").replace("issued: \"2", "issued: \"3"),
    );
    project.render("");
    assert!(
        !project.read("cluster.lock").contains("issued: \"3"),
        "a wrong clock must not lock anyone out"
    );
}

#[test]
fn a_copy_that_lacks_a_node_does_not_outdate_the_whole_one() {
    let (project, path) = (Project::stored(), "secrets/stored/issued/w1/agent.pem");
    let whole = project.read(path);
    std::fs::remove_file(project.path(path)).unwrap();
    assert!(
        project.render("")["notes"]
            .to_string()
            .contains("w1 was rendered before")
    );
    project.write(path, &whole);
    assert_eq!(project.render("")["needApply"], json!(["w1"]));
}

#[test]
fn a_kubeconfig_lasts_as_long_as_asked() {
    let project = Project::new(CLUSTER);
    project.refuses("kubeconfig cluster.yaml", 1, "Run `joinwright render`");
    project.render("");
    let config: serde_yaml::Value =
        serde_yaml::from_str(&project.run("kubeconfig cluster.yaml --ttl 2h", 0).0).unwrap();
    assert_eq!(
        config["clusters"][0]["cluster"]["server"],
        "https://api.demo.example:6443"
    );
    let admin = BASE64_STANDARD
        .decode(config["users"][0]["user"]["client-certificate-data"].as_str().unwrap())
        .unwrap();
    let admin = Certificate::from_pem(&admin).unwrap();
    assert!(admin.is_issued_by(&certificate(&project.read("secrets/demo/ca.crt"))));
    let in_hours = |hours| admin.is_valid_at(time::OffsetDateTime::now_utc() + time::Duration::hours(hours));
    assert!(in_hours(1) && !in_hours(3));
}
