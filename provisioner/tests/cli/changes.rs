//! Tests the warnings and errors for edits that cannot be made to a running cluster.
//!
//! `render` records such *immutable* settings in the lock file, `cluster.lock`. Some of them are *locked*: they can
//! never change, so an edit is an error. Editing one of the others gives a warning, because only the nodes that have
//! already joined refuse the new value.

use std::fs;

use joinwright_model::immutable::{IMMUTABLE_SETTINGS, Scope};

use crate::project::{BAD_INPUT, CLUSTER, FAILED, Project, SUCCESS, edited_cluster, stacked_cluster};

const ALL_NODES: &str = "cp1, cp2, cp3, w1";
const CONTROL_PLANES: &str = "cp1, cp2, cp3";

/// An edit to the cluster file that joined nodes refuse.
struct RefusedEdit {
    /// The end of the key that the warning must name.
    key: &'static str,
    /// The nodes that the warning must name.
    nodes: &'static str,
    /// The cluster file before the edit.
    before: String,
    /// The cluster file after the edit.
    after: String,
}

impl RefusedEdit {
    /// An edit that turns [`CLUSTER`] into `after`.
    fn new(key: &'static str, nodes: &'static str, after: String) -> Self {
        Self {
            key,
            nodes,
            before: CLUSTER.to_owned(),
            after,
        }
    }

    fn starting_from(self, before: String) -> Self {
        Self { before, ..self }
    }
}

// Each `with_` function returns a cluster file that has these fields or flags in one section.

fn with_etcd(fields: &str) -> String {
    format!("{CLUSTER}etcd: {{{fields}}}\n")
}

fn with_kubelet(fields: &str) -> String {
    format!("{CLUSTER}kubeadm: {{kubeletConfiguration: {{{fields}}}}}\n")
}

fn with_w1_kubelet(fields: &str) -> String {
    edited_cluster("[worker]", &format!("[worker], kubeletConfiguration: {{{fields}}}"))
}

fn with_cluster_configuration(cluster_file: &str, fields: &str) -> String {
    format!("{cluster_file}kubeadm: {{clusterConfiguration: {{{fields}}}}}\n")
}

fn with_api_server_flags(flags: &str) -> String {
    with_cluster_configuration(CLUSTER, &format!("apiServer: {{extraArgs: {{{flags}}}}}"))
}

fn with_stacked_etcd(fields: &str) -> String {
    with_cluster_configuration(&stacked_cluster(), &format!("etcd: {{local: {{{fields}}}}}"))
}

/// At least one edit for each immutable setting that is not locked.
///
/// `edited_cluster(from, to)` replaces text in [`CLUSTER`], where cp3's address ends in `.13` and w1's in `100.21`.
#[rustfmt::skip]
fn refused_edits() -> Vec<RefusedEdit> {
    let edit = RefusedEdit::new;
    vec![
        edit("network.cni", ALL_NODES, edited_cluster("podSubnet:", "cni: calico\n  podSubnet:")),
        edit("kubernetes.version", ALL_NODES, edited_cluster("1.34.3", "1.31.0")),
        edit("kubernetes.version", ALL_NODES, edited_cluster("1.34.3", "1.37.0")),
        edit("kubernetes.virtualIP", CONTROL_PLANES, CLUSTER.to_owned())
            .starting_from(edited_cluster("  version:", "  virtualIP: 198.51.100.10\n  version:")),
        edit("address", "w1", edited_cluster("100.21", "100.22")),
        edit("roles", "w1", edited_cluster("[worker]", "[control-plane]")),
        edit("roles", "cp3", edited_cluster(".13, roles: [control-plane, etcd]", ".13, roles: [worker]")),

        edit("etcd.name", "cp3", edited_cluster(".13,", ".13, etcd: {name: third},")),
        edit("etcd.dataDir", "cp3", edited_cluster(".13,", ".13, etcd: {dataDir: /srv/etcd},")),
        edit("etcd.dataDir", CONTROL_PLANES, with_etcd("dataDir: /srv/etcd")),
        edit("etcd.settings.wal-dir", CONTROL_PLANES, with_etcd("settings: {wal-dir: /srv/wal}")),
        edit("etcd.version", CONTROL_PLANES, with_etcd("version: 3.5"))
            .starting_from(with_etcd("version: 3.6")),

        edit("dnsDomain", ALL_NODES, with_cluster_configuration(CLUSTER, "networking: {dnsDomain: a.example}")),
        edit("etcd-prefix", CONTROL_PLANES, with_api_server_flags("etcd-prefix: /other")),
        edit("encryption-provider-config", CONTROL_PLANES, CLUSTER.to_owned())
            .starting_from(with_api_server_flags("encryption-provider-config: /etc/kubernetes/pki/a")),

        edit("cgroupDriver", ALL_NODES, with_kubelet("cgroupDriver: cgroupfs")),
        edit("cpuManagerPolicy", "w1", with_w1_kubelet("cpuManagerPolicy: static")),
        edit("clusterDomain", ALL_NODES, with_kubelet("clusterDomain: a.example")),
        edit("memoryManagerPolicy", ALL_NODES, with_kubelet("memoryManagerPolicy: Static")),
        edit("staticPodPath", CONTROL_PLANES, with_kubelet("staticPodPath: /srv/pods")),

        edit("etcd.local.dataDir", CONTROL_PLANES, with_stacked_etcd("dataDir: /srv/etcd"))
            .starting_from(stacked_cluster()),
        edit("extraArgs.wal-dir", CONTROL_PLANES, with_stacked_etcd("extraArgs: {wal-dir: /srv/wal}"))
            .starting_from(stacked_cluster()),
        edit("imageTag", CONTROL_PLANES, with_stacked_etcd("imageTag: 3.5.24-0"))
            .starting_from(with_stacked_etcd("imageTag: 3.6.4-0")),
    ]
}

#[test]
fn render_and_validate_warn_of_each_setting_that_joined_nodes_refuse() {
    let edits = refused_edits();
    for edit in &edits {
        let project = Project::rendered(&edit.before);
        project.write("cluster.yaml", &edit.after);
        // The lock file alone must be enough, because a teammate's checkout has no rendered files.
        fs::remove_dir_all(project.path("out")).unwrap();

        let validate_warnings = project.run_json("validate cluster.yaml --strict", FAILED)["warnings"].to_string();
        for output in [validate_warnings, project.render_notes()] {
            assert!(output.contains(&format!("\"{} will refuse", edit.nodes)), "{output}");
            assert!(output.contains(&format!("{} cannot change", edit.key)), "{output}");
        }
    }

    // Every immutable setting needs an edit above, except the locked ones, which give an error instead.
    for setting in IMMUTABLE_SETTINGS
        .iter()
        .filter(|setting| setting.scope != Scope::FixedAtFirstRender)
    {
        let is_tested = edits.iter().any(|edit| setting.key.ends_with(edit.key));
        assert!(is_tested, "no edit tests {}", setting.key);
    }
}

#[test]
fn edits_that_joined_nodes_accept_give_no_warning() {
    let before = edited_cluster(".13,", ".13, etcd: {name: third, dataDir: /srv/etcd},");
    let project = Project::rendered(&before);
    // Upgrade by one minor version, add the role worker to the control planes, and replace w1 with a new node.
    let mut after = before
        .replace("1.34.3", "1.35.0")
        .replace("etcd]", "etcd, worker]")
        .replace("w1, address: 198.51.100.21", "w2, address: 198.51.100.22");
    after += "kubeadm: {kubeletConfiguration: {maxPods: 50}}\ncloudInit: false\n";
    project.write("cluster.yaml", after);

    project.run("validate cluster.yaml --strict", SUCCESS);
    let notes = project.render_notes();
    assert!(!notes.contains("refuse"), "{notes}");
}

#[test]
fn removing_a_control_plane_advises_node_remove() {
    let before = stacked_cluster();
    let project = Project::rendered(&before);
    let without_cp3: Vec<_> = before.lines().filter(|line| !line.contains("cp3")).collect();
    project.write("cluster.yaml", without_cp3.join("\n"));
    assert!(project.render_notes().contains("joinwright-agent node remove cp3"));
}

#[test]
fn renaming_a_node_gives_a_warning() {
    let project = Project::rendered(CLUSTER);
    project.write("cluster.yaml", edited_cluster("w1", "w9"));
    assert!(project.render_notes().contains("joined as w1 will refuse the new name"));
}

#[test]
fn force_new_cluster_is_refused_for_stacked_etcd() {
    for (fields, exit_code) in [
        ("extraArgs: {force-new-cluster: true}", BAD_INPUT),
        ("extraEnvs: [{name: ETCD_FORCE_NEW_CLUSTER, value: 'true'}]", BAD_INPUT),
        ("extraArgs: {force-new-cluster: false}", SUCCESS),
    ] {
        let (stdout, _) = Project::new(with_stacked_etcd(fields)).run("validate cluster.yaml", exit_code);
        let explains_danger = stdout.contains("split off");
        assert_eq!(explains_danger, exit_code == BAD_INPUT, "{stdout}");
    }
}

#[test]
fn validate_reports_contradictions_with_the_lock_file() {
    let project = Project::rendered(CLUSTER);
    project.write("cluster.yaml", edited_cluster("10.244", "10.245"));
    let result = project.run_json("validate cluster.yaml", BAD_INPUT);
    assert!(result["valid"] == false && result["errors"][0]["line"] == 8, "{result}");
    let message = result["errors"][0]["message"].as_str().unwrap();
    assert!(message.contains("network.podSubnet is locked to 10.244.0.0/16"));

    // A lock file is named after its cluster file, so renaming only the cluster file would lose the lock.
    project.write("renamed.yaml", CLUSTER);
    let (stdout, _) = project.run("validate renamed.yaml", BAD_INPUT);
    assert!(stdout.contains("cluster.lock is the lock file of cluster demo"));
}

/// The starter is the example cluster file that `joinwright init` writes.
#[test]
fn rendering_the_unedited_starter_says_how_to_start_over_and_that_works() {
    let project = Project::empty();
    project.run("init starter.yaml", SUCCESS);
    let without_download = project.read("starter.yaml").replace("install: true", "install: false");
    project.write("starter.yaml", without_download);
    let advice = "delete starter.lock and the rendered bundles";
    let notes = project.run_json("render starter.yaml", SUCCESS)["notes"].to_string();
    assert!(notes.contains("example addresses") && notes.contains(advice), "{notes}");

    // The first render has locked the example's values, so real ones are refused.
    let starter = project.read("starter.yaml");
    let customised = starter.replace("198.51.100", "10.1.1").replace("my-cluster", "own");
    project.write("starter.yaml", customised);
    project.assert_refused("render starter.yaml", FAILED, advice);

    // Follow the advice.
    fs::remove_file(project.path("starter.lock")).unwrap();
    fs::remove_dir_all(project.path("out")).unwrap();
    let notes = project.run_json("render starter.yaml", SUCCESS)["notes"].to_string();
    assert!(!notes.contains("example addresses"), "{notes}");
}
