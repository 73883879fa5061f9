//! Runs joinwright in a temporary folder that holds a cluster file, and reads what it writes there.
//!
//! joinwright renders `cluster.yaml` into a bundle of config files and keys for each node, in `out/nodes/NODE`. It
//! keeps the CAs in `secrets/CLUSTER`, and records in `cluster.lock` what must not change later.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde::Deserialize;
use serde_json::Value;

// joinwright's exit codes.
pub const SUCCESS: i32 = 0;
/// The command failed or was refused, or it found a problem.
pub const FAILED: i32 = 1;
pub const BAD_INPUT: i32 = 2;
/// `--diff` found changes.
pub const CHANGES_FOUND: i32 = 4;

/// A valid cluster file: three control planes that run etcd under systemd, and one worker.
pub const CLUSTER: &str = "\
apiVersion: joinwright/v1
name: demo
kubernetes:
  version: 1.34.3
  endpoint: api.demo.example:6443
network:
  nodeSubnets: [198.51.100.0/24]
  podSubnet: 10.244.0.0/16
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane, etcd]}
  - {name: cp2, address: 198.51.100.12, roles: [control-plane, etcd]}
  - {name: cp3, address: 198.51.100.13, roles: [control-plane, etcd]}
  - {name: w1, address: 198.51.100.21, roles: [worker]}
";

/// [`CLUSTER`] with every `from` replaced by `to`.
#[track_caller]
pub fn edited_cluster(from: &str, to: &str) -> String {
    assert!(CLUSTER.contains(from), "{from}");
    CLUSTER.replace(from, to)
}

/// [`CLUSTER`] without the role etcd, so that kubeadm runs etcd on the control planes.
pub fn stacked_cluster() -> String {
    edited_cluster(", etcd", "")
}

/// [`CLUSTER`] with `count` more workers, named n00000, n00001 and so on, and with subnets large enough for them.
pub fn cluster_with_workers(count: usize) -> String {
    let mut cluster_file = edited_cluster(
        "[198.51.100.0/24]\n  podSubnet: 10.244.0.0/16",
        "[198.51.100.0/24, 172.16.0.0/16]\n  podSubnet: 100.64.0.0/10",
    );
    for index in 0..count {
        let address = format!("172.16.{}.{}", index / 250, index % 250 + 1);
        cluster_file += &format!("  - {{name: n{index:05}, address: {address}, roles: worker}}\n");
    }
    cluster_file
}

/// A temporary folder with a cluster.yaml in it.
pub struct Project(tempfile::TempDir);

/// The mode and the content of each file and folder, by its path. A folder's content is empty.
pub type FileTree = BTreeMap<String, (u32, String)>;

impl Project {
    /// Creates a project that has only this cluster file.
    pub fn new(cluster_file: impl AsRef<[u8]>) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("cluster.yaml", cluster_file);
        project
    }

    /// Creates a project whose cluster file is empty.
    pub fn empty() -> Self {
        Self::new("")
    }

    /// Creates a project, and renders it once.
    pub fn rendered(cluster_file: &str) -> Self {
        let project = Self::new(cluster_file);
        project.render();
        project
    }

    /// Copies the project in tests/stored/1, which an earlier release rendered.
    pub fn from_earlier_release() -> Self {
        Self::from_sample("1")
    }

    /// Copies the project in this folder of tests/stored.
    pub fn from_sample(name: &str) -> Self {
        let stored = format!("{}/tests/stored/{name}/.", env!("CARGO_MANIFEST_DIR"));
        Self::copy_from(Path::new(&stored), "-r")
    }

    /// Copies the project, with the modes of its files.
    pub fn copy(&self) -> Self {
        Self::copy_from(&self.path("."), "-a")
    }

    fn copy_from(source: &Path, cp_flag: &str) -> Self {
        let project = Self::empty();
        Command::new("cp")
            .arg(cp_flag)
            .arg(source)
            .arg(project.root())
            .assert()
            .success();
        project
    }

    /// The project's folder.
    pub fn root(&self) -> PathBuf {
        self.path("")
    }

    /// The full path of a file in the project.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and creates its folder if needed.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Reads a file of a node's bundle, by its path on the host.
    #[track_caller]
    pub fn read_bundle_file(&self, node: &str, path: &str) -> String {
        self.read(&format!("out/nodes/{node}/files{path}"))
    }

    /// Reads the documents of a YAML file in a node's bundle.
    #[track_caller]
    pub fn read_bundle_documents(&self, node: &str, path: &str) -> Vec<Value> {
        let text = self.read_bundle_file(node, path);
        let documents = serde_yaml::Deserializer::from_str(&text);
        documents
            .map(|document| Value::deserialize(document).unwrap())
            .collect()
    }

    /// Reads a node's plan: the settings for its agent, in its bundle's node.json.
    #[track_caller]
    pub fn read_plan(&self, node: &str) -> Value {
        let mut manifest: Value = serde_json::from_str(&self.read(&format!("out/nodes/{node}/node.json"))).unwrap();
        manifest["plan"].take()
    }

    /// Reads everything below `folder`. The paths are relative to that folder.
    pub fn read_tree(&self, folder: &str) -> FileTree {
        let mut tree = FileTree::new();
        add_to_tree(&self.path(folder), &self.path(folder), &mut tree);
        tree
    }

    /// Reads every file and folder in the project.
    pub fn read_all_files(&self) -> FileTree {
        self.read_tree("")
    }

    /// Runs joinwright, asserts its exit code, and returns its stdout and stderr.
    #[track_caller]
    pub fn run(&self, arguments: &str, exit_code: i32) -> (String, String) {
        let finished = Command::new(env!("CARGO_BIN_EXE_joinwright"))
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
            .assert()
            .code(exit_code);
        let stdout = String::from_utf8(finished.get_output().stdout.clone()).unwrap();
        let stderr = String::from_utf8(finished.get_output().stderr.clone()).unwrap();
        (stdout, stderr)
    }

    /// Runs joinwright with `-o json`, asserts its exit code, and returns its result.
    #[track_caller]
    pub fn run_json(&self, arguments: &str, exit_code: i32) -> Value {
        let (stdout, _) = self.run(&format!("{arguments} -o json"), exit_code);
        serde_json::from_str(&stdout).unwrap()
    }

    /// Renders cluster.yaml, asserts success, and returns the JSON result.
    #[track_caller]
    pub fn render(&self) -> Value {
        self.render_with("")
    }

    /// Like [`Self::render`], with these command-line flags.
    #[track_caller]
    pub fn render_with(&self, flags: &str) -> Value {
        self.run_json(&format!("render cluster.yaml {flags}"), SUCCESS)
    }

    /// Renders cluster.yaml, and returns its notes (warnings and advice) as the text of a JSON list.
    #[track_caller]
    pub fn render_notes(&self) -> String {
        self.render()["notes"].to_string()
    }

    /// Runs joinwright, and asserts its exit code, that its stderr has `message`, and that no file changed.
    #[track_caller]
    pub fn assert_refused(&self, arguments: &str, exit_code: i32, message: &str) {
        let before = self.read_all_files();
        let (_, stderr) = self.run(arguments, exit_code);
        assert!(stderr.contains(message), "{stderr}");
        assert!(self.read_all_files() == before, "files changed");
    }
}

/// Adds everything below `folder` to `tree`, with paths that are relative to `root`.
fn add_to_tree(root: &Path, folder: &Path, tree: &mut FileTree) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let content = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        tree.insert(path.strip_prefix(root).unwrap().display().to_string(), (mode, content));
        if path.is_dir() {
            add_to_tree(root, &path, tree);
        }
    }
}
