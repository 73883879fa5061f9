//! A folder with a cluster file in it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::Value;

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

#[track_caller]
pub fn edited(from: &str, to: &str) -> String {
    assert!(CLUSTER.contains(from), "{from}");
    CLUSTER.replace(from, to)
}

pub fn with_workers(number: usize) -> String {
    let worker = |n| {
        format!(
            "  - {{name: n{n:05}, address: 172.16.{}.{}, roles: worker}}\n",
            n / 250,
            n % 250 + 1
        )
    };
    edited(
        "[198.51.100.0/24]\n  podSubnet: 10.244.0.0/16",
        "[198.51.100.0/24, 172.16.0.0/16]\n  podSubnet: 100.64.0.0/10",
    ) + &(0..number).map(worker).collect::<String>()
}

pub struct Project(tempfile::TempDir);

/// Each file's mode and content, by its path.
pub type Tree = BTreeMap<String, (u32, String)>;

impl Project {
    pub fn new(cluster_file: impl AsRef<[u8]>) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("cluster.yaml", cluster_file);
        project
    }

    pub fn stored() -> Self {
        let (project, stored) = (Self::new(""), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1/."));
        assert!(
            std::process::Command::new("cp")
                .args(["-r", stored])
                .arg(project.path(""))
                .status()
                .unwrap()
                .success()
        );
        project
    }

    pub fn rendered(cluster_file: &str) -> Self {
        let project = Self::new(cluster_file);
        project.render("");
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[track_caller]
    pub fn file_of(&self, node: &str, path: &str) -> String {
        self.read(&format!("out/nodes/{node}/files{path}"))
    }

    /// Runs with this exit code, and returns stdout and stderr.
    #[track_caller]
    pub fn run(&self, arguments: &str, code: i32) -> (String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_joinwright"));
        let ran = command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .assert()
            .code(code);
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        (text(&ran.get_output().stdout), text(&ran.get_output().stderr))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str, code: i32) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} -o json"), code).0).unwrap()
    }

    #[track_caller]
    pub fn render(&self, flags: &str) -> Value {
        self.json(&format!("render cluster.yaml {flags}"), 0)
    }

    /// Asserts the exit code and the message, and that no file changed.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, code: i32, message: &str) {
        let before = self.tree("");
        let (_, stderr) = self.run(arguments, code);
        assert!(stderr.contains(message), "{stderr}");
        assert!(self.tree("") == before, "files changed");
    }

    pub fn tree(&self, folder: &str) -> Tree {
        fn visit(top: &Path, folder: &Path, tree: &mut Tree) {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let content = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
                let mode = path.metadata().unwrap().permissions().mode() & 0o777;
                tree.insert(path.strip_prefix(top).unwrap().display().to_string(), (mode, content));
                if path.is_dir() {
                    visit(top, &path, tree);
                }
            }
        }
        let mut tree = Tree::new();
        visit(&self.path(folder), &self.path(folder), &mut tree);
        tree
    }
}
