//! Tests what is rendered for `pools`, and the mistakes that they can have.

use joinwright_common::x509::Certificate;
use serde_json::json;

use crate::project::{BAD_INPUT, CHANGES_FOUND, CLUSTER, FAILED, Project, SUCCESS};

const AGENT_PKI: &str = "/etc/joinwright/agent";

fn with_pool(more_keys: &str) -> String {
    format!("{CLUSTER}pools:\n  - {{name: web, subnet: 198.51.100.128/25{more_keys}}}\n")
}

fn certificate(project: &Project, bundle: &str, name: &str) -> Certificate {
    let pem = project.read_bundle_file(bundle, &format!("{AGENT_PKI}/{name}.crt"));
    Certificate::from_pem(pem.as_bytes()).unwrap()
}

#[test]
fn a_pools_bundle_and_seed_hold_no_secret_but_its_credential() {
    let project = Project::rendered(&with_pool("").replace("kubernetes:\n", "kubernetes:\n  bootstrapToken: true\n"));
    let token = project.read("secrets/demo/bootstrap-token");
    let mut files_with_secrets = project.read_tree("out/nodes/pool-web");
    files_with_secrets.retain(|_, (_, content)| content.contains("PRIVATE KEY") || content.contains(token.trim()));
    let paths: Vec<_> = files_with_secrets.keys().collect();
    assert!(
        matches!(paths[..], [path] if path.ends_with("/enrolment.key")),
        "{paths:?}"
    );

    let credential = certificate(&project, "pool-web", "enrolment");
    let names: Vec<_> = credential.alt_names.iter().map(ToString::to_string).collect();
    assert_eq!(names, ["urn:joinwright:enrol:web"]);
    assert!(!credential.allows_server_auth && !credential.may_sign_certificates);

    // Only the control planes get the pools' CA, and nobody gets the key of the CA above it.
    let holders_of = |key_file: &str| {
        let key = project.read(key_file);
        let mut files = project.read_tree("out/nodes");
        files.retain(|_, (_, content)| *content == key);
        files.len()
    };
    assert_eq!(holders_of("secrets/demo/pool-ca.key"), 3);
    assert_eq!(holders_of("secrets/demo/agent-ca.key"), 0);

    let user_data = project.read("out/cloud-init/pool-web/user-data");
    assert!(user_data.len() < 16_000, "{}", user_data.len());
    assert!(!user_data.contains("\nhostname:") && user_data.contains("\npreserve_hostname: true"));
    assert!(!project.read("out/cloud-init/pool-web/meta-data").contains("hostname"));
    assert!(!project.read("out/inventory.yaml").contains("web"));
    assert_eq!(project.render()["changed"], false);
}

#[test]
fn a_render_replaces_or_revokes_the_credential() {
    let project = Project::rendered(&with_pool(""));
    let generation = || {
        project
            .read("out/nodes/pool-web/node.json")
            .lines()
            .nth(2)
            .unwrap()
            .to_owned()
    };
    let first_generation = generation();
    let credential_key = || certificate(&project, "pool-web", "enrolment").fingerprint();
    let mut revoked = Vec::new();

    // Going back to an earlier version must not bring its key back.
    for next_file in [
        with_pool(", credentialVersion: 2"),
        with_pool(""),
        with_pool(", closed: true"),
    ] {
        revoked.push(credential_key());
        revoked.sort();
        project.write("cluster.yaml", next_file);
        project.render();
        assert_eq!(project.read_plan("cp1")["revokedAgentKeys"], json!(revoked));
        // The nodes that have enrolled stay current.
        assert!(first_generation.contains("generation") && generation() == first_generation);
    }
    assert!(!project.read("out/nodes/pool-web/node.json").contains("enrolment"));
    assert!(!project.path("secrets/demo/issued/pool-web/enrolment.pem").exists());

    project.write("cluster.yaml", with_pool(""));
    project.render();
    let last_key = credential_key();
    assert!(!revoked.contains(&last_key));
    project.run("secrets renew cluster.yaml --node pool-web", SUCCESS);
    project.render();
    assert_eq!(credential_key(), last_key);

    project.write("cluster.yaml", CLUSTER);
    let result = project.render();
    assert_eq!(result["removed"], json!(["pool-web"]));
    assert!(
        result["notes"]
            .to_string()
            .contains("pool-web is no longer in the cluster file")
    );
    assert!(
        project.read_plan("cp1")["revokedAgentKeys"]
            .to_string()
            .contains(&last_key)
    );
    assert!(project.read_tree("out").keys().all(|path| !path.contains("pool")));
}

#[test]
fn a_pool_can_be_added_to_a_cluster_of_the_last_release_and_its_ca_is_then_locked() {
    let project = Project::from_earlier_release();
    let pools = "pools: [{name: web, subnet: [198.51.100.0/24, '2001:db8::/64']}]";
    project.write("cluster.yaml", project.read("cluster.yaml") + pools);
    project.render();

    for name in ["crt", "key"] {
        std::fs::remove_file(project.path(&format!("secrets/stored/pool-ca.{name}"))).unwrap();
    }
    project.assert_refused("render cluster.yaml", FAILED, "pool-ca.crt is missing");
}

#[test]
fn the_diff_names_the_setting_and_a_new_cap_leaves_the_pools_bundle_alone() {
    let project = Project::rendered(&with_pool(""));
    project.write("cluster.yaml", with_pool(", maxNodes: 5, removeSilentAfter: never"));
    let (stdout, _) = project.run("render cluster.yaml --diff", CHANGES_FOUND);
    assert!(stdout.lines().take(4).any(|line| line.contains("pools")), "{stdout}");
    assert_eq!(project.render()["needApply"], json!(["cp1", "cp2", "cp3"]));

    let pool = &project.read_plan("cp1")["pools"][0];
    assert_eq!(
        (&pool["maxNodes"], &pool["removeSilentAfterSeconds"]),
        (&json!(5), &json!(null))
    );
}

#[test]
fn without_node_subnets_the_firewalls_are_opened_to_the_pool() {
    let project = Project::rendered(&with_pool("").replace("  nodeSubnets: [198.51.100.0/24]\n", ""));
    let subnets = project.read_plan("w1")["network"]["nodeSubnets"].to_string();
    assert!(subnets.contains("198.51.100.128/25"), "{subnets}");

    project.write("cluster.yaml", project.read("cluster.yaml").replace("128/25", "192/26"));
    assert!(
        project
            .render_notes()
            .contains("The old subnet of pool-web, 198.51.100.128/25, is no longer in")
    );
}

#[test]
fn a_pools_old_subnet_is_remembered_until_it_leaves_node_subnets() {
    let project = Project::rendered(&with_pool(""));
    let moved = with_pool("").replace("198.51.100.128/25", "203.0.113.0/24");
    let notes_with = |node_subnets: &str| {
        project.write("cluster.yaml", moved.replace("198.51.100.0/24", node_subnets));
        project.render_notes()
    };
    assert!(!notes_with("198.51.100.0/24, 203.0.113.0/24").contains("old subnet"));
    assert!(notes_with("198.51.100.0/25, 203.0.113.0/24").contains("The old subnet of pool-web, 198.51.100.128/25"));
    assert!(!project.render_notes().contains("old subnet"));
}

#[test]
fn a_listed_workers_certificate_states_its_restricted_settings_and_keeps_its_key() {
    let project = Project::rendered(CLUSTER);
    let before = certificate(&project, "w1", "node");
    let settings = "roles: [worker], labels: {disk: ssd, node-role.kubernetes.io/gpu: ''}, taints: [gpu:NoSchedule]";
    project.write("cluster.yaml", CLUSTER.replace("roles: [worker]", settings));
    assert!(!project.render_notes().contains("w1"));

    let after = certificate(&project, "w1", "node");
    assert_eq!(after.public_key, before.public_key);
    let added: Vec<_> = after
        .alt_names
        .difference(&before.alt_names)
        .map(ToString::to_string)
        .collect();
    assert_eq!(
        added,
        [
            "urn:joinwright:label:node-role.kubernetes.io/gpu=",
            "urn:joinwright:taint:gpu=:NoSchedule"
        ]
    );
}

#[test]
fn each_mistake_in_a_pool_is_named() {
    let with_subnet = |subnet| with_pool("").replace("198.51.100.128/25", subnet);
    let with_worker_name = |name| with_pool("").replace("name: w1", name);
    for (file, message) in [
        (with_subnet("203.0.113.0/24"), "not inside network.nodeSubnets"),
        (with_subnet("10.244.0.0/24"), "overlaps network.podSubnet"),
        (with_subnet("169.254.0.0/16"), "a link-local address"),
        (with_subnet("198.51.100.5/24"), "If you mean 198.51.100.0/24"),
        (with_subnet("'2001:db8::/64'"), "the cluster uses IPv4"),
        (with_subnet("[]"), "the list is empty"),
        (with_pool(", maxNodes: 0"), "set `closed: true`"),
        (with_pool(", maxNodes: 253"), "has room for 256 nodes, not 257"),
        (with_pool(", removeSilentAfter: 30"), "or the word `never`"),
        (
            with_pool(", labels: {kubernetes.io/hostname: a}"),
            "comes from the node's name",
        ),
        (with_pool(", kubeletExtraArgs: {node-ip: 198.51.100.1}"), "node-ip"),
        (with_pool(", roles: [control-plane]"), "roles"),
        (with_pool("").replace("name: web", "name: a.b"), "cannot contain a dot"),
        (
            with_pool("") + "  - {name: WEB, subnet: 198.51.100.0/24}\n",
            "its own name",
        ),
        (with_worker_name("name: pool-web"), "the bundle of the pool web"),
        (
            with_worker_name("name: web-0123456789ab"),
            "are for the nodes of the pool web",
        ),
        (
            with_pool("").replace("network:\n", "network:\n  cni: calico-etcd\n"),
            "a pool's bundle must not hold",
        ),
    ] {
        Project::new(file).assert_refused("render cluster.yaml", BAD_INPUT, message);
    }
}
