//! From a bare host to one with containerd, Kubernetes and etcd. A joined node's packages are never changed.

mod apt;
mod dnf;
mod manager;
mod requirements;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};
use joinwright_common::durable;
use joinwright_common::files::read_if_present;
use joinwright_common::output::tell;
use joinwright_model::paths::PROXY;
use joinwright_model::plan::Plan;
use joinwright_model::systemd::environment_file;
use joinwright_model::text_file::TextFile;
use joinwright_model::versions::Version;
use joinwright_model::{join, packages::Packages};
use serde::{Deserialize, Serialize};

use super::Standing;
use crate::bundle::Bundle;
use crate::facts::runtime::KNOWN_SOCKETS;
use crate::host::containerd;
use crate::host::progress::fail_point;
use crate::host::{answers, files, program, systemd};
use manager::{Manager, Runner, write};
use requirements::{Choice, Need};

const BEGUN: &str = "/var/lib/joinwright/packages.json";
const FORMAT: u32 = 1;
/// A package would start a cluster of one. This stops it, also at a boot half way.
const ETCD_BLOCK: &str = "/etc/systemd/system/etcd.service.d/joinwright-installing.conf";

/// The programs whose installation may have been cut off.
#[derive(Serialize, Deserialize)]
struct Begun {
    format: u32,
    programs: BTreeSet<String>,
}

pub struct Installation<'a> {
    bundle: &'a Bundle,
    packages: &'a Packages,
    manager: &'static dyn Manager,
    needs: Vec<Need>,
    is_resumed: bool,
}

fn has_other_runtime() -> bool {
    ["crio", "cri-dockerd"].iter().any(|name| program::find(name).is_some())
        || KNOWN_SOCKETS.iter().any(|path| Path::new(path).exists())
}

/// A program that no package has brought is left to the checks, and so is an etcd that someone runs.
fn is_lacking(need: &Need, manager: &dyn Manager) -> Result<bool> {
    let Some(path) = program::find(need.program) else {
        return Ok(need.program != "containerd" || !has_other_runtime());
    };
    let question: &[&str] = match need.program {
        _ if need.release.is_none() && need.oldest.is_none() => return Ok(false),
        "kubeadm" => &["version", "--output=short"],
        "kubectl" => &["version", "--client"],
        "etcdctl" => &["version"],
        _ => &["--version"],
    };
    let version = answers::ask(need.program, question, &[])
        .ok()
        .and_then(|said| Version::find_in(&said));
    let path = path.canonicalize().unwrap_or(path).display().to_string();
    Ok(version.is_some_and(|version| !need.is_met_by(&version.to_string()))
        && manager.owns(&path)
        && (need.program != "etcd" || !systemd::units(&["etcd.service"])?.iter().any(systemd::Unit::is_active)))
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    program::order("systemctl", arguments)
}

/// The package's unit must not start at the next boot either.
fn lift_block(disables: bool) -> Result<()> {
    systemctl(&["daemon-reload"])?;
    if disables && systemd::units(&["etcd.service"])?.iter().any(systemd::Unit::exists) {
        systemctl(&["disable", "etcd.service"])?;
        // Or a power cut could bring the link back, with the block gone.
        nix::unistd::sync();
    }
    durable::remove(Path::new(ETCD_BLOCK))?;
    systemctl(&["daemon-reload"])
}

pub const GIVE_UP: &str = "give up the installation of packages that was begun";

/// Where there is no `Installation`, such a one will never be finished.
pub fn is_begun() -> Result<bool> {
    files::exists(BEGUN)
}

pub fn give_up(plan: &Plan) -> Result<()> {
    lift_block(files::exists(ETCD_BLOCK)? && !Standing::read(plan)?.has_joined())?;
    durable::remove(Path::new(BEGUN))
}

impl<'a> Installation<'a> {
    /// `None` if there is nothing to install, or no way to.
    pub fn plan(bundle: &'a Bundle) -> Result<Option<Self>> {
        let plan = &bundle.manifest.plan;
        let (Some(packages), Some(manager)) = (&plan.packages, manager::of_host()?) else {
            return Ok(None);
        };
        if Standing::read(plan)?.has_joined() {
            return Ok(None);
        }
        let begun = crate::host::stored::read::<Begun>(BEGUN, FORMAT)?;
        let mut needs: Vec<Need> = Vec::new();
        for need in requirements::of(plan, packages) {
            let is_due = need
                .beside
                .is_none_or(|main| needs.iter().any(|other| other.program == main));
            if is_due
                && (begun.as_ref().is_some_and(|it| it.programs.contains(need.program)) || is_lacking(&need, manager)?)
            {
                needs.push(need);
            }
        }
        Ok((!needs.is_empty()).then(|| Self {
            bundle,
            packages,
            manager,
            needs,
            is_resumed: begun.is_some(),
        }))
    }

    pub fn describe(&self) -> String {
        format!("install {}", join(&self.needs, ", "))
    }

    fn brings(&self, program: &str) -> bool {
        self.needs.iter().any(|need| need.program == program)
    }

    fn runner(&self, deadline: Instant) -> Runner {
        let proxy = TextFile::new(
            PROXY,
            String::from_utf8_lossy(self.bundle.content(PROXY).unwrap_or_default()),
        );
        let path = format!(
            "{}:{}",
            std::env::var("PATH").unwrap_or("/usr/bin".into()),
            program::STANDARD_PATH
        );
        // needrestart would restart other people's services.
        let quiet = [
            ("LC_ALL", "C"),
            ("DEBIAN_FRONTEND", "noninteractive"),
            ("NEEDRESTART_SUSPEND", "1"),
            ("PATH", &path),
        ];
        let quiet = quiet.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Runner {
            variables: environment_file(&proxy)
                .into_iter()
                .map(|it| (it.key, it.value))
                .chain(quiet)
                .collect(),
            deadline,
        }
    }

    fn choose(&self, runner: &Runner) -> Result<Vec<Choice>> {
        let own = self
            .packages
            .repositories
            .iter()
            .filter(|it| it.format == self.manager.format());
        self.manager.add(runner, &own.collect::<Vec<_>>())?;
        let complaints = self.manager.refresh(runner)?;
        let choices = self
            .needs
            .iter()
            .map(|need| need.choose(|name| self.manager.offers(runner, name)));
        match choices.filter_map(Result::transpose).collect::<Result<_>>() {
            Err(error) if !complaints.is_empty() && Instant::now() < runner.deadline => Err(anyhow!(
                "{error:#}. Fetching their lists ended with:{}",
                manager::last(&complaints)
            )),
            chosen => chosen,
        }
    }

    fn prepare(&self) -> Result<()> {
        let programs = self.needs.iter().map(|need| need.program.to_owned()).collect();
        write(
            BEGUN,
            serde_json::to_vec_pretty(&Begun {
                format: FORMAT,
                programs,
            })?,
        )?;
        // A package keeps a config that is there.
        if self.brings("containerd") && program::find("containerd").is_none() && !files::exists(containerd::CONFIG)? {
            let driver = &self.bundle.manifest.plan.kubernetes.kubelet.cgroup_driver;
            write(containerd::CONFIG, containerd::first_config(driver == "systemd")?)?;
        }
        if self.brings("etcd") {
            write(
                ETCD_BLOCK,
                format!("{}[Unit]\nConditionPathExists=!/\n", manager::HEADER),
            )?;
            systemctl(&["daemon-reload"])?;
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        lift_block(files::exists(ETCD_BLOCK)?)?;
        if self.brings("containerd") {
            systemctl(&["enable", "--now", "containerd.service"])?;
        }
        durable::remove(Path::new(BEGUN))
    }

    /// Returns what it has done.
    pub fn perform(&self, deadline: Instant) -> Result<String> {
        let (runner, sources) = (self.runner(deadline), self.manager.sources());
        let before = read_if_present(Path::new(sources))?;
        // A repository that is of no use would only break the host's own updates.
        let choices = runner.outlast(|| self.choose(&runner)).inspect_err(|_| {
            drop(before.map_or_else(|| durable::remove(Path::new(sources)), |old| write(sources, old)))
        })?;
        let named = join(
            choices
                .iter()
                .map(|it| join([it.name].into_iter().chain(it.version.as_deref()), " ")),
            ", ",
        );
        tell(&format!("installing {named}"));
        self.prepare()?;
        runner.outlast(|| self.manager.install(&runner, &choices, self.is_resumed))?;
        fail_point("packages-installed");
        self.finish()?;
        Ok(format!("installed {named}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens() {
        let begun: Begun =
            crate::host::stored::parse(include_bytes!("../../../tests/stored/packages-1.json"), FORMAT).unwrap();
        assert!(begun.programs.contains("etcd"));
    }
}
