//! Finds and runs etcd's own restore tool: `etcdutl` or, before etcd 3.6, `etcdctl`. For a stacked member, it may come
//! from etcd's image.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use joinwright_model::versions::Version;

use crate::etcd::cluster_status::bullet_list;
use crate::etcd::local::{LocalMember, Supervisor};
use crate::facts::Facts;
use crate::facts::drift::versions::image_version;
use crate::host::exec;
use crate::logs::quote;

const PROGRAMS: [&str; 2] = ["etcdutl", "etcdctl"];
const CONTAINER_NAME: &str = "joinwright-etcd-restore";
const QUERY_TIMEOUT: Duration = Duration::from_secs(2 * 60);
/// Enough to copy and hash etcd's largest database on a slow disk.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(60 * 60);

pub struct RestoreTool {
    program: &'static str,
    /// `None` for a program on the host.
    image: Option<Image>,
    /// Whether it has `--bump-revision`, which old patch releases lack.
    pub can_raise_revision: bool,
}

/// etcd's image in containerd.
#[derive(Clone)]
struct Image {
    name: String,
    socket: String,
}

impl fmt::Display for RestoreTool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.image {
            Some(_) => write!(formatter, "{} in etcd's image", self.program),
            None => write!(formatter, "this host's {}", self.program),
        }
    }
}

impl RestoreTool {
    /// Finds a tool of the member's minor version, and prefers one that can raise the revision.
    pub fn find(facts: &Facts, member: &LocalMember) -> Result<Self> {
        let mut problems = Vec::new();
        let mut places = vec![None];
        let etcd_version = match &member.supervisor {
            Supervisor::Pod(pod) => {
                match find_image(facts, &pod.image) {
                    Ok(image) => places.push(Some(image)),
                    Err(error) => problems.push(format!("{}: {error:#}", pod.image)),
                }
                image_version(&pod.image)
            }
            Supervisor::Unit { .. } => exec::output("etcd", &["--version"])
                .ok()
                .and_then(|text| Version::find_in(&text)),
        };

        let mut fallback = None;
        for image in places {
            for program in PROGRAMS {
                let mut tool = Self {
                    program,
                    image: image.clone(),
                    can_raise_revision: false,
                };
                match tool.examine(etcd_version) {
                    Ok(()) if tool.can_raise_revision => return Ok(tool),
                    Ok(()) => fallback = fallback.or(Some(tool)),
                    Err(error) => problems.push(format!("{tool}: {error:#}")),
                }
            }
        }
        let release = etcd_version.map_or("that this host runs".to_owned(), |version| format!("v{version}"));
        fallback.with_context(|| {
            format!(
                "no tool can restore the snapshot. Copy etcdutl from the etcd release {release}, at \
                 https://github.com/etcd-io/etcd/releases, to /usr/local/bin{}",
                bullet_list(problems)
            )
        })
    }

    /// Fails unless the tool can restore for this version of etcd. Sets `can_raise_revision`.
    fn examine(&mut self, etcd_version: Option<Version>) -> Result<()> {
        let no_mounts = [];
        let output = self.run(&["version"], &no_mounts, QUERY_TIMEOUT)?;
        if let Some((own, wanted)) = Version::find_in(&output).zip(etcd_version)
            && own.minor != wanted.minor
        {
            bail!("it has version {own}, and etcd has {wanted}");
        }
        let help = self.run(&["snapshot", "restore", "--help"], &no_mounts, QUERY_TIMEOUT)?;
        if !help.contains("--initial-cluster-token") {
            bail!("it has no `snapshot restore`");
        }
        self.can_raise_revision = help.contains("--bump-revision");
        Ok(())
    }

    /// Runs `snapshot restore` with further `flags`, and creates the data directory `folder/data`.
    pub fn restore(&self, snapshot: &Path, folder: &str, flags: &[String]) -> Result<()> {
        let snapshot = snapshot.to_str().context("the snapshot's path is not UTF-8")?;
        let (source, target) = match self.image {
            Some(_) => ("/snapshot.db", "/restore"),
            None => (snapshot, folder),
        };
        let data_dir_flag = format!("--data-dir={target}/data");
        let mut arguments = vec!["snapshot", "restore", source, &data_dir_flag];
        arguments.extend(flags.iter().map(String::as_str));
        let mounts = [bind_mount(snapshot, source, "ro"), bind_mount(folder, target, "rw")];
        self.run(&arguments, &mounts, RESTORE_TIMEOUT)
            .with_context(|| format!("{self} cannot restore the snapshot"))?;
        Ok(())
    }

    /// Runs the tool, and returns its output. `mounts` are ctr's flags, which only a tool in the image needs.
    fn run(&self, arguments: &[&str], mounts: &[String], timeout: Duration) -> Result<String> {
        let Some(image) = &self.image else {
            return run_and_capture(self.program, arguments, timeout);
        };
        let ctr = ["--address", &image.socket, "--namespace", "k8s.io"];
        // The container of an interrupted run may still exist, and may even be writing.
        let _ = exec::run(
            "ctr",
            &[&ctr[..], &["tasks", "delete", "--force", CONTAINER_NAME]].concat(),
        );
        let _ = exec::run("ctr", &[&ctr[..], &["containers", "delete", CONTAINER_NAME]].concat());
        let _ = exec::run("ctr", &[&ctr[..], &["snapshots", "delete", CONTAINER_NAME]].concat());

        let mut command = [&ctr[..], &["run", "--rm"]].concat();
        command.extend(mounts.iter().map(String::as_str));
        command.extend([&image.name, CONTAINER_NAME, self.program]);
        command.extend(arguments);
        run_and_capture("ctr", &command, timeout)
    }
}

/// CRI is no help here: the kubelet kills every pod that it has not started itself.
fn find_image(facts: &Facts, name: &str) -> Result<Image> {
    if !facts.runtime()?.is_containerd() {
        bail!("a program in the image can be run only with containerd");
    }
    let names = facts.connect_to_runtime()?.image_names(name)?;
    // ctr needs a full name. The first is the image's id, which it does not know for every imported image.
    let full_name = names.get(1).or(names.first());
    Ok(Image {
        name: full_name.context("this host does not have the image")?.clone(),
        socket: facts.runtime_socket()?.to_owned(),
    })
}

/// ctr reads the flag's value as a line of CSV.
fn bind_mount(source: &str, target: &str, access: &str) -> String {
    let source = source.replace('"', "\"\"");
    format!("--mount=type=bind,\"src={source}\",dst={target},options=rbind:{access}")
}

fn run_and_capture(program: &str, arguments: &[&str], timeout: Duration) -> Result<String> {
    let mut lines = Vec::new();
    // A user's shell may ask for etcd's old API.
    let variables = [("ETCDCTL_API".to_owned(), "3".to_owned())];
    let on_line = |line: &str| lines.push(line.to_owned());
    match exec::run_streaming_with_env(&variables, program, arguments, Instant::now() + timeout, on_line)? {
        Some(true) => Ok(lines.join("\n")),
        Some(false) => {
            let is_error = |line: &&String| line.starts_with("Error") || line.starts_with("panic");
            let message = lines.iter().find(is_error).or(lines.last());
            bail!(quote(message.map_or("it has failed", String::as_str), &[]))
        }
        None => bail!("it did not finish in {}", humantime::format_duration(timeout)),
    }
}
