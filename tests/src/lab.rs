//! One switch, the hosts on it, and a folder that they share.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Host, Ran};

pub struct Lab {
    folder: PathBuf,
    /// Clears the lab when its standard input closes: on drop, or when this process dies.
    keeper: Child,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Such as target/debug.
fn profile_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

fn programs() -> PathBuf {
    std::env::var_os("JOINWRIGHT_PROGRAMS").map_or_else(profile_folder, |folder| repository().join(folder))
}

/// The folder outside the checkout in which the lab and other downloads are kept.
pub fn cache() -> PathBuf {
    let folder = std::env::var_os("JOINWRIGHT_CACHE");
    folder.expect("JOINWRIGHT_CACHE is not set: use tests/run").into()
}

pub(crate) fn lab_build() -> PathBuf {
    cache().join("lab")
}

impl Default for Lab {
    fn default() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        assert!(
            lab_build().join("stamps/unpack_images").exists(),
            "the lab is not built: use tests/run"
        );
        let folder = lab_build().join(format!(
            "runs/{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Ordering::Relaxed)
        ));
        let mut keeper = Command::new(repository().join("tests/lab/lab"));
        // In a group of its own, so that Ctrl-C does not reach it.
        let keeper = keeper
            .arg(&folder)
            .arg("keep")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let lab = Self { folder, keeper };
        fs::create_dir_all(lab.share().join("bin")).unwrap();
        for name in ["joinwright", "joinwright-agent"] {
            let (from, to) = (programs().join(name), lab.share().join("bin").join(name));
            fs::hard_link(&from, &to)
                .or_else(|_| fs::copy(&from, &to).map(drop))
                .expect("the programs are not built: use tests/run");
        }
        lab.write(
            "joinwright-agent.service",
            include_str!("../../systemd/joinwright-agent.service"),
        );
        lab
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        let _ = self.keeper.wait();
    }
}

impl Lab {
    /// A lab with this cluster file rendered.
    pub fn rendering(cluster_file: &str) -> Self {
        let lab = Self::default();
        lab.render(cluster_file);
        lab
    }

    /// Makes the network a routed one: hosts reach each other through the switch's router, which drops what it cannot
    /// deliver. So a host that is off is silent, where on one link it is reported as down. Call it before any host boots.
    pub fn route_between_hosts(&self) {
        self.control("lab route".to_owned(), &["route"]).exits(0);
    }

    /// Runs a shell script on the switch, whose port for a host is `v-HOST`.
    #[track_caller]
    pub fn on_switch(&self, script: &str) {
        self.control(format!("on the switch: {script}"), &["switch", "sh", "-ec", script])
            .exits(0);
    }

    /// Every host sees this folder, read-only, as /lab/share.
    pub fn share(&self) -> PathBuf {
        self.folder.join("share")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.share().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// A program of the lab's build, such as `kubernetes/1.30.3/kubeadm`.
    pub fn program(path: &str) -> PathBuf {
        lab_build().join("programs").join(path)
    }

    /// Runs a program that touches nothing but the shared folder.
    pub fn run(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Ran {
        let label = format!("{} {}", program.as_ref().display(), arguments.join(" "));
        Ran::of(
            label,
            Command::new(program.as_ref()).args(arguments).current_dir(self.share()),
        )
    }

    pub fn joinwright(&self, arguments: &[&str]) -> Ran {
        self.run(programs().join("joinwright"), arguments)
    }

    #[track_caller]
    pub fn render(&self, cluster_file: &str) {
        self.write("cluster.yaml", cluster_file);
        self.joinwright(&["render", "cluster.yaml"]).exits(0);
    }

    pub(crate) fn control(&self, label: String, arguments: &[&str]) -> Ran {
        Ran::of(
            label,
            Command::new(repository().join("tests/lab/lab"))
                .arg(&self.folder)
                .args(arguments),
        )
    }

    /// A newly installed host at 10.77.0.`number` and fd00:77::`number`. It calls itself `debian`.
    pub fn boot(&self, name: &str, number: u8) -> Host<'_> {
        let host = Host {
            lab: self,
            name: name.to_owned(),
            number,
        };
        host.reinstall();
        host
    }

    /// The same, with nothing of Kubernetes: only sshd, sudo, cloud-init without a seed, apt and dnf.
    pub fn boot_bare(&self, name: &str, number: u8) -> Host<'_> {
        self.control(format!("lab up {name}"), &["up", name, &number.to_string(), "bare"])
            .exits(0);
        self.host(name, number)
    }

    /// A host that is running already.
    pub fn host(&self, name: &str, number: u8) -> Host<'_> {
        Host {
            lab: self,
            name: name.to_owned(),
            number,
        }
    }
}
