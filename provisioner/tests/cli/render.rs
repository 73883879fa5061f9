use std::fs;

use serde_json::json;

use crate::project::{CLUSTER, Project, edited, with_workers};

#[test]
fn the_files_of_a_control_plane_and_a_worker() {
    let project = Project::new(CLUSTER);
    project.render("--no-secrets");
    for node in ["cp1", "w1"] {
        let files = project
            .tree(&format!("out/nodes/{node}/files"))
            .into_iter()
            .filter(|(_, (_, content))| !content.is_empty());
        let shown = files.map(|(path, (mode, content))| {
            format!(
                "==> {path} ({mode:o})\n{}",
                if content.starts_with("Placeholder") {
                    ""
                } else {
                    &content
                }
            )
        });
        insta::assert_snapshot!(node, shown.collect::<String>());
    }
    assert!(!project.path("cluster.lock").exists() && !project.path("secrets").exists());
}

#[test]
fn every_example_renders_without_a_warning() {
    let examples: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(examples.len() >= 6);
    for example in examples
        .iter()
        .filter(|path| path.extension().is_some_and(|ending| ending == "yaml"))
    {
        Project::rendered(&fs::read_to_string(example).unwrap()).run("validate cluster.yaml --strict", 0);
    }
}

#[test]
fn a_second_render_is_byte_identical_in_any_order_of_nodes() {
    let project = Project::rendered(CLUSTER);
    let state = || {
        (
            project.tree("out"),
            project.tree("secrets"),
            project.read("cluster.lock"),
        )
    };
    let first = state();
    let (head, nodes) = CLUSTER.split_once("nodes:\n").unwrap();
    project.write(
        "cluster.yaml",
        format!("{head}nodes:\n{}", nodes.lines().rev().collect::<Vec<_>>().join("\n")),
    );
    assert_eq!(project.render("")["changed"], false);
    fs::remove_dir_all(project.path("out")).unwrap();
    assert_eq!(project.render("")["needApply"], json!([]));
    assert!(state() == first);
}

#[test]
fn every_etcd_client_gets_the_same_endpoints() {
    let project = Project::rendered(
        &(edited("podSubnet: 10.244.0.0/16", "cni: calico-etcd") + "etcd: {allowWorkerAccess: true}"),
    );
    let endpoints = [11, 12, 13].map(|last| format!("https://198.51.100.{last}:2379"));
    for path in ["/etc/calico/calico.env", "/etc/cni/net.d/10-calico.conflist"] {
        assert!(project.file_of("w1", path).contains(&endpoints.join(",")), "{path}");
    }
    let for_api: Vec<_> = project
        .file_of("cp1", "/etc/kubernetes/kubeadm.yaml")
        .split('"')
        .filter(|word| word.ends_with(":2379"))
        .map(String::from)
        .collect();
    assert_eq!(for_api, endpoints);
}

#[test]
fn a_workers_bundle_holds_no_more_than_it_needs() {
    let size = |workers| {
        let project = Project::new(with_workers(workers));
        project.render("--no-secrets --node n00005");
        project
            .tree("out/nodes/n00005")
            .values()
            .map(|(_, content)| content.len())
            .sum::<usize>()
    };
    assert_eq!(size(10), size(500));
    let files = Project::rendered(CLUSTER).tree("out/nodes/w1/files");
    let keys: Vec<_> = files
        .iter()
        .filter(|(_, (_, content))| content.contains("PRIVATE KEY"))
        .map(|(path, _)| path)
        .collect();
    assert_eq!(keys, ["etc/joinwright/agent/node.key"]);
}

#[test]
fn a_failed_render_leaves_the_previous_output_whole() {
    let project = Project::rendered(CLUSTER);
    project.write("cluster.yaml", edited("[worker]", "[nonsense]"));
    project.refuses("render cluster.yaml", 2, "unknown role");

    project.write(
        "cluster.yaml",
        edited("1.34.3", "1.34.4") + "  - {name: w2, address: 198.51.100.22, roles: worker}",
    );
    project.write("out/nodes/w2/files/etc", "a file where a folder must go");
    project.refuses("render cluster.yaml", 1, "out/nodes/w2/files/etc");
}

#[test]
fn a_removed_nodes_bundle_goes_and_other_files_stay() {
    let project = Project::rendered(&format!(
        "{CLUSTER}  - {{name: w2, address: 198.51.100.22, roles: worker}}"
    ));
    for mine in [
        "out/notes.txt",
        "out/nodes/w1/files/etc/mine.conf",
        "out/nodes/other/node.json",
    ] {
        project.write(mine, "mine");
    }
    project.write(
        "cluster.yaml",
        edited("  - {name: w1, address: 198.51.100.21, roles: [worker]}\n", ""),
    );
    assert_eq!(project.render("")["removed"], json!(["w1", "w2"]));
    let left: Vec<_> = project
        .tree("out")
        .into_iter()
        .filter(|(path, (_, content))| !path.contains("cp") && !content.is_empty())
        .map(|(path, _)| path)
        .collect();
    assert_eq!(
        left,
        [
            ".gitignore",
            "inventory.yaml",
            "nodes/other/node.json",
            "nodes/w1/files/etc/mine.conf",
            "notes.txt"
        ]
    );
    assert!(!project.path("out/nodes/w2").exists());
}

#[test]
fn diff_names_the_nodes_hides_secrets_and_writes_nothing() {
    let project = Project::rendered(CLUSTER);
    project.run("render cluster.yaml --diff", 0);
    project.write("cluster.yaml", edited("[worker]", "[worker], labels: {disk: ssd}"));
    let result = project.json("render cluster.yaml --diff", 4);
    assert_eq!(result["needApply"], json!(["w1"]));
    assert!(result["diff"].as_str().unwrap().contains("disk=ssd"));

    project.write(
        "cluster.yaml",
        format!("{CLUSTER}  - {{name: cp4, address: 198.51.100.14, roles: [control-plane, etcd]}}"),
    );
    let before = project.tree("");
    let (stdout, stderr) = project.run("render cluster.yaml --diff", 4);
    assert!(
        project.tree("") == before && stdout.contains("+++ nodes/cp4/files/etc/kubernetes/pki/ca.key"),
        "{stdout}"
    );
    let secrets = project
        .tree("secrets/demo")
        .into_iter()
        .filter(|(path, _)| path.ends_with(".key") || path.ends_with("token"));
    for line in secrets.flat_map(|(_, (_, content))| content.lines().map(String::from).collect::<Vec<_>>()) {
        assert!(!stdout.contains(&line) && !stderr.contains(&line), "a secret is shown");
    }
}

#[test]
fn one_node_can_be_rendered_elsewhere() {
    let project = Project::new(CLUSTER);
    project.refuses("render cluster.yaml --node w2", 2, "Did you mean `w1`?");
    project.render("--node W1 --output-dir there --secrets vault");
    assert!(project.path("there/nodes/w1/node.json").exists() && project.path("vault/ca.key").exists());
    assert!(!project.path("there/nodes/cp1").exists() && !project.path("out").exists());
}

#[test]
fn a_node_gets_the_extra_ports_of_its_roles() {
    let extras = "firewall: {extraPorts: [53/UDP, {port: 6443, from: 192.0.2.7, roles: master}]}\nagent: {port: 7000}";
    let project = Project::rendered(&format!("{CLUSTER}{extras}"));
    let plan = |node: &str| {
        serde_json::from_str::<serde_json::Value>(&project.read(&format!("out/nodes/{node}/node.json"))).unwrap()["plan"].take()
    };
    let (everywhere, api) = (
        serde_json::json!({"traffic": "53/udp", "from": []}),
        serde_json::json!({"traffic": "6443/tcp", "from": ["192.0.2.7/32"]}),
    );
    assert_eq!(
        plan("cp1")["firewall"]["extraPorts"],
        serde_json::json!([api, everywhere])
    );
    assert_eq!(plan("w1")["firewall"]["extraPorts"], serde_json::json!([everywhere]));
    assert_eq!(plan("w1")["agent"]["port"], 7000);
}

#[test]
fn the_agents_settings_reach_the_plan_however_they_are_typed() {
    for (typed, metrics, seconds) in [
        ("{}", Some("127.0.0.1:10291"), 60),
        ("{metrics: 9000, interval: 30}", Some("127.0.0.1:9000"), 30),
        ("{metrics: ':9000', interval: 2m}", Some("0.0.0.0:9000"), 120),
        ("{metrics: '[::]:9000'}", Some("[::]:9000"), 60),
        ("{metrics: Off}", None, 60),
    ] {
        let project = Project::rendered(&format!("{CLUSTER}agent: {typed}"));
        let manifest: serde_json::Value = serde_json::from_str(&project.read("out/nodes/w1/node.json")).unwrap();
        let agent = &manifest["plan"]["agent"];
        assert_eq!(
            (agent["metrics"].as_str(), agent["intervalSeconds"].as_u64()),
            (metrics, Some(seconds)),
            "{typed}"
        );
    }
}

#[test]
fn a_nodes_kubelet_settings_merge_with_the_clusters_by_key() {
    let node = "roles: [worker], kubeletConfiguration: {evictionHard: {memory.available: 1Gi}}";
    let shared = "kubeadm: {kubeletConfiguration: {evictionHard: {nodefs.available: 7%}}}";
    let manifest = Project::rendered(&(edited("roles: [worker]", node) + shared)).read("out/nodes/w1/node.json");
    assert!(manifest.contains("1Gi") && manifest.contains("7%"), "{manifest}");
}
