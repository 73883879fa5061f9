//! One lab: simulated Linux hosts, the network switch that connects them, and a directory that they share.
//!
//! The script tests/lab/lab does the work.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{CommandOutput, Host};

/// A network of simulated hosts, isolated from that of every other test. Dropping it removes the hosts and their files.
pub struct Lab {
    /// Holds the hosts' disks and the shared directory.
    directory: PathBuf,
    /// Removes the lab when its standard input closes, which happens on drop, and also when the test's process dies.
    cleanup_process: Child,
}

/// Returns the root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Returns the directory outside the checkout in which the lab's build and other downloads are kept.
pub fn cache() -> PathBuf {
    let directory = std::env::var_os("JOINWRIGHT_CACHE");
    directory.expect("JOINWRIGHT_CACHE is not set: use tests/run").into()
}

/// Returns the directory that holds the lab's root file systems, images and programs.
pub(crate) fn lab_build_directory() -> PathBuf {
    cache().join("lab")
}

/// Returns the directory with the `joinwright` and `joinwright-agent` that are tested.
fn programs_directory() -> PathBuf {
    if let Some(directory) = std::env::var_os("JOINWRIGHT_PROGRAMS") {
        return repository().join(directory);
    }
    // A test program is at a path such as target/debug/deps/NAME, and the two programs are then in target/debug.
    let test_program = std::env::current_exe().unwrap();
    test_program.ancestors().nth(2).unwrap().to_owned()
}

/// Returns the command that runs tests/lab/lab for the lab in `directory`.
fn lab_script(directory: &Path) -> Command {
    let mut command = Command::new(repository().join("tests/lab/lab"));
    command.arg(directory);
    command
}

impl Default for Lab {
    /// Creates a lab that has no hosts yet.
    fn default() -> Self {
        static NEXT_LAB_NUMBER: AtomicUsize = AtomicUsize::new(0);

        // tests/lab/build writes this file after its last step.
        let is_built = lab_build_directory().join("stamps/unpack_images").exists();
        assert!(is_built, "the lab is not built: use tests/run");

        let lab_number = NEXT_LAB_NUMBER.fetch_add(1, Ordering::Relaxed);
        let directory = lab_build_directory().join(format!("runs/{}-{lab_number}", std::process::id()));

        // The cleanup process gets a process group of its own, so that Ctrl-C does not kill it.
        let cleanup_process = lab_script(&directory)
            .arg("clear_on_eof")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();

        let lab = Self {
            directory,
            cleanup_process,
        };
        lab.share_programs();
        lab
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("JOINWRIGHT_KEEP_LAB").is_some() {
            eprintln!("the lab stays until this test is stopped: {}", self.directory.display());
            loop {
                std::thread::park();
            }
        }
        drop(self.cleanup_process.stdin.take());
        let _ = self.cleanup_process.wait();
    }
}

impl Lab {
    /// Creates a lab, and renders this cluster file in it.
    pub fn with_cluster_file(cluster_file: &str) -> Self {
        let lab = Self::default();
        lab.render(cluster_file);
        lab
    }

    /// Puts both programs and the agent's systemd unit into the shared directory.
    fn share_programs(&self) {
        let bin = self.share().join("bin");
        fs::create_dir_all(&bin).unwrap();
        for name in ["joinwright", "joinwright-agent"] {
            let source = programs_directory().join(name);
            let target = bin.join(name);
            if fs::hard_link(&source, &target).is_err() {
                fs::copy(&source, &target).expect("the programs are not built: use tests/run");
            }
        }

        let unit = include_str!("../../systemd/joinwright-agent.service");
        self.write("joinwright-agent.service", unit);
    }

    /// Makes the hosts reach each other through a router on the switch. Call it before any host boots.
    ///
    /// The router silently drops what it cannot deliver. So a connection to a host that is off times out. Without the
    /// router, that connection fails with "No route to host".
    pub fn route_between_hosts(&self) {
        self.run_lab_script("lab route".to_owned(), &["route"]).exits(0);
    }

    /// Runs a shell script on the switch. There, the port that leads to a host is the interface `v-HOST`.
    #[track_caller]
    pub fn on_switch(&self, script: &str) {
        let label = format!("on the switch: {script}");
        self.run_lab_script(label, &["switch", "sh", "-ec", script]).exits(0);
    }

    /// Returns the shared directory, which every host sees read-only as /lab/share.
    pub fn share(&self) -> PathBuf {
        self.directory.join("share")
    }

    /// Writes a file in the shared directory, and creates its parent directories.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.share().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Returns the full path of a program in the lab's build, such as `kubernetes/1.30.3/kubeadm`.
    pub fn program(path: &str) -> PathBuf {
        lab_build_directory().join("programs").join(path)
    }

    /// Runs a program in the shared directory. It runs on the real machine, so it must touch no other files.
    pub fn run(&self, program: impl AsRef<Path>, arguments: &[&str]) -> CommandOutput {
        let program = program.as_ref();
        let label = format!("{} {}", program.display(), arguments.join(" "));
        CommandOutput::capture(label, Command::new(program).args(arguments).current_dir(self.share()))
    }

    /// Runs `joinwright` in the shared directory.
    pub fn joinwright(&self, arguments: &[&str]) -> CommandOutput {
        self.run(programs_directory().join("joinwright"), arguments)
    }

    /// Writes cluster.yaml in the shared directory, and renders it. Hosts see the rendered files in /lab/share/out.
    #[track_caller]
    pub fn render(&self, cluster_file: &str) {
        self.write("cluster.yaml", cluster_file);
        self.joinwright(&["render", "cluster.yaml"]).exits(0);
    }

    /// Packages the programs of this test run. The hosts find the result in /lab/share/dist.
    pub fn build_packages(&self) {
        let strip_binaries = "mkdir stripped
                              for name in joinwright joinwright-agent; do strip -o stripped/$name bin/$name; done";
        self.run("sh", &["-ec", strip_binaries]).exits(0);
        let arguments = ["--programs", "stripped", "dist"];
        self.run(repository().join("packaging/build"), &arguments).exits(0);
    }

    /// Runs tests/lab/lab for this lab. `label` names the command in messages.
    pub(crate) fn run_lab_script(&self, label: String, arguments: &[&str]) -> CommandOutput {
        CommandOutput::capture(label, lab_script(&self.directory).args(arguments))
    }

    /// Boots a newly installed host at 10.77.0.`number` and fd00:77::`number`.
    ///
    /// It has containerd and the Kubernetes programs. Its host name is `debian`, whatever `name` is.
    pub fn boot(&self, name: &str, number: u8) -> Host<'_> {
        let host = self.host(name, number);
        host.reinstall();
        host
    }

    /// Boots a host that has nothing of Kubernetes: only sshd, sudo, apt, dnf and a disabled cloud-init.
    pub fn boot_bare(&self, name: &str, number: u8) -> Host<'_> {
        let label = format!("lab up {name}");
        self.run_lab_script(label, &["up", name, &number.to_string(), "bare"])
            .exits(0);
        self.host(name, number)
    }

    /// Returns a handle for a host, without booting it.
    pub fn host(&self, name: &str, number: u8) -> Host<'_> {
        Host {
            lab: self,
            name: name.to_owned(),
            number,
        }
    }
}
