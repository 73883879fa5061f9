//! Tests the bundles that `joinwright render` writes, and how it updates the output folder.
//!
//! A *bundle* is the set of config files and keys for one node, in `out/nodes/NODE`. In a render's result,
//! `needApply` lists the nodes whose bundles have changed. A node's *plan* is the settings for its agent, in the
//! bundle's node.json.

use std::fs;

use serde_json::json;

use crate::project::{
    BAD_INPUT, CHANGES_FOUND, CLUSTER, FAILED, Project, SUCCESS, cluster_with_workers, edited_cluster,
};

/// A second worker, as a line to append to the cluster file.
const W2: &str = "  - {name: w2, address: 198.51.100.22, roles: worker}\n";

/// Lists each file of a node's bundle with its mode and content. It leaves out the content of the placeholders that
/// `--no-secrets` writes instead of keys and certificates.
fn list_bundle_files(project: &Project, node: &str) -> String {
    let mut listing = String::new();
    for (path, (mode, content)) in project.read_tree(&format!("out/nodes/{node}/files")) {
        let is_folder = content.is_empty();
        if is_folder {
            continue;
        }
        listing += &format!("==> {path} ({mode:o})\n");
        if !content.starts_with("Placeholder") {
            listing += &content;
        }
    }
    listing
}

/// The total size of one worker's bundle, after adding this many workers to [`CLUSTER`].
fn worker_bundle_size(workers: usize) -> usize {
    let project = Project::new(cluster_with_workers(workers));
    project.render_with("--no-secrets --node n00005");
    let files = project.read_tree("out/nodes/n00005");
    files.values().map(|(_, content)| content.len()).sum()
}

#[test]
fn the_files_of_a_control_plane_and_a_worker_match_the_snapshots() {
    let project = Project::new(CLUSTER);
    project.render_with("--no-secrets");
    for node in ["cp1", "w1"] {
        insta::assert_snapshot!(node, list_bundle_files(&project, node));
    }
    assert!(!project.path("cluster.lock").exists() && !project.path("secrets").exists());
}

#[test]
fn every_example_renders_without_a_warning() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap();
    let examples: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    assert!(examples.len() >= 6);
    for example in examples {
        if example.extension().is_some_and(|extension| extension == "yaml") {
            let project = Project::rendered(&fs::read_to_string(example).unwrap());
            project.run("validate cluster.yaml --strict", SUCCESS);
        }
    }
}

#[test]
fn a_second_render_is_byte_identical_in_any_order_of_nodes() {
    let project = Project::rendered(CLUSTER);
    let output = project.read_tree("out");
    let secrets = project.read_tree("secrets");
    let lock = project.read("cluster.lock");

    let (settings, nodes) = CLUSTER.split_once("nodes:\n").unwrap();
    let reversed_nodes: Vec<_> = nodes.lines().rev().collect();
    project.write(
        "cluster.yaml",
        format!("{settings}nodes:\n{}", reversed_nodes.join("\n")),
    );
    assert_eq!(project.render()["changed"], false);

    fs::remove_dir_all(project.path("out")).unwrap();
    assert_eq!(project.render()["needApply"], json!([]));
    assert!(project.read_tree("out") == output);
    assert!(project.read_tree("secrets") == secrets);
    assert_eq!(project.read("cluster.lock"), lock);
}

#[test]
fn every_etcd_client_gets_the_same_endpoints() {
    let cluster_file =
        edited_cluster("podSubnet: 10.244.0.0/16", "cni: calico-etcd") + "etcd: {allowWorkerAccess: true}";
    let project = Project::rendered(&cluster_file);
    let endpoints = [11, 12, 13].map(|host| format!("https://198.51.100.{host}:2379"));
    for path in ["/etc/calico/calico.env", "/etc/cni/net.d/10-calico.conflist"] {
        assert!(
            project.read_bundle_file("w1", path).contains(&endpoints.join(",")),
            "{path}"
        );
    }

    let kubeadm_config = project.read_bundle_file("cp1", "/etc/kubernetes/kubeadm.yaml");
    let api_server_endpoints: Vec<_> = kubeadm_config
        .split('"')
        .filter(|word| word.ends_with(":2379"))
        .collect();
    assert_eq!(api_server_endpoints, endpoints);
}

#[test]
fn a_workers_bundle_holds_no_more_than_it_needs() {
    // The bundle does not grow with the cluster.
    assert_eq!(worker_bundle_size(10), worker_bundle_size(500));

    let mut key_files = Project::rendered(CLUSTER).read_tree("out/nodes/w1/files");
    key_files.retain(|_, (_, content)| content.contains("PRIVATE KEY"));
    assert_eq!(Vec::from_iter(key_files.keys()), ["etc/joinwright/agent/node.key"]);
}

#[test]
fn a_failed_render_leaves_the_previous_output_whole() {
    let project = Project::rendered(CLUSTER);
    project.write("cluster.yaml", edited_cluster("[worker]", "[nonsense]"));
    project.assert_refused("render cluster.yaml", BAD_INPUT, "unknown role");

    project.write("cluster.yaml", edited_cluster("1.34.3", "1.34.4") + W2);
    project.write("out/nodes/w2/files/etc", "a file where a folder must go");
    project.assert_refused("render cluster.yaml", FAILED, "out/nodes/w2/files/etc");
}

#[test]
fn removing_a_node_deletes_its_bundle_and_keeps_the_users_files() {
    let project = Project::rendered(&format!("{CLUSTER}{W2}"));
    for users_file in [
        "out/notes.txt",
        "out/nodes/w1/files/etc/mine.conf",
        "out/nodes/other/node.json",
    ] {
        project.write(users_file, "mine");
    }

    let without_workers = edited_cluster("  - {name: w1, address: 198.51.100.21, roles: [worker]}\n", "");
    project.write("cluster.yaml", without_workers);
    assert_eq!(project.render()["removed"], json!(["w1", "w2"]));

    // Leave out folders, which are listed with empty content, and the control planes' files.
    let mut remaining_files = project.read_tree("out");
    remaining_files.retain(|path, (_, content)| !path.contains("cp") && !content.is_empty());
    let expected = [
        ".gitignore",
        "inventory.yaml",
        "nodes/other/node.json",
        "nodes/w1/files/etc/mine.conf",
        "notes.txt",
    ];
    assert_eq!(Vec::from_iter(remaining_files.keys()), expected);
    assert!(!project.path("out/nodes/w2").exists());
}

#[test]
fn diff_names_the_nodes_hides_secrets_and_writes_nothing() {
    let project = Project::rendered(CLUSTER);
    project.run("render cluster.yaml --diff", SUCCESS);
    project.write(
        "cluster.yaml",
        edited_cluster("[worker]", "[worker], labels: {disk: ssd}"),
    );
    let result = project.run_json("render cluster.yaml --diff", CHANGES_FOUND);
    assert_eq!(result["needApply"], json!(["w1"]));
    assert!(result["diff"].as_str().unwrap().contains("disk=ssd"));

    let cp4 = "  - {name: cp4, address: 198.51.100.14, roles: [control-plane, etcd]}";
    project.write("cluster.yaml", format!("{CLUSTER}{cp4}"));
    let before = project.read_all_files();
    let (stdout, stderr) = project.run("render cluster.yaml --diff", CHANGES_FOUND);
    assert!(project.read_all_files() == before, "--diff wrote something");
    assert!(
        stdout.contains("+++ nodes/cp4/files/etc/kubernetes/pki/ca.key"),
        "{stdout}"
    );

    for (path, (_, content)) in project.read_tree("secrets/demo") {
        if path.ends_with(".key") || path.ends_with("token") {
            let is_shown = content
                .lines()
                .any(|line| stdout.contains(line) || stderr.contains(line));
            assert!(!is_shown, "a line of {path} is shown");
        }
    }
}

#[test]
fn one_node_can_be_rendered_into_other_folders() {
    let project = Project::new(CLUSTER);
    project.assert_refused("render cluster.yaml --node w2", BAD_INPUT, "Did you mean `w1`?");
    project.render_with("--node W1 --output-dir there --secrets vault");
    assert!(project.path("there/nodes/w1/node.json").exists() && project.path("vault/ca.key").exists());
    assert!(!project.path("there/nodes/cp1").exists() && !project.path("out").exists());
}

#[test]
fn a_node_gets_the_extra_ports_of_its_roles() {
    let firewall = "firewall: {extraPorts: [53/UDP, {port: 6443, from: 192.0.2.7, roles: master}]}";
    let project = Project::rendered(&format!("{CLUSTER}{firewall}\nagent: {{port: 7000}}"));

    let dns = json!({"traffic": "53/udp", "from": []});
    let api = json!({"traffic": "6443/tcp", "from": ["192.0.2.7/32"]});
    assert_eq!(project.read_plan("cp1")["firewall"]["extraPorts"], json!([api, dns]));
    assert_eq!(project.read_plan("w1")["firewall"]["extraPorts"], json!([dns]));
    assert_eq!(project.read_plan("w1")["agent"]["port"], 7000);
}

#[test]
fn every_spelling_of_the_agents_settings_reaches_the_bundle() {
    for (settings, metrics, interval_seconds) in [
        ("{}", Some("127.0.0.1:10291"), 60),
        ("{metrics: 9000, interval: 30}", Some("127.0.0.1:9000"), 30),
        ("{metrics: ':9000', interval: 2m}", Some("0.0.0.0:9000"), 120),
        ("{metrics: '[::]:9000'}", Some("[::]:9000"), 60),
        ("{metrics: Off}", None, 60),
    ] {
        let project = Project::rendered(&format!("{CLUSTER}agent: {settings}"));
        let agent = &project.read_plan("w1")["agent"];
        assert_eq!(agent["metrics"].as_str(), metrics, "{settings}");
        assert_eq!(agent["intervalSeconds"], interval_seconds, "{settings}");
    }
}

#[test]
fn a_nodes_kubelet_settings_merge_with_the_clusters_by_key() {
    let for_node = "roles: [worker], kubeletConfiguration: {evictionHard: {memory.available: 1Gi}}";
    let for_cluster = "kubeadm: {kubeletConfiguration: {evictionHard: {nodefs.available: 7%}}}";
    let project = Project::rendered(&(edited_cluster("roles: [worker]", for_node) + for_cluster));
    let node_json = project.read("out/nodes/w1/node.json");
    assert!(node_json.contains("1Gi") && node_json.contains("7%"), "{node_json}");
}
