//! Plans and performs the installation of the packages that a host lacks.

use std::time::Instant;

use anyhow::Result;
use joinwright_common::output::print_stderr;
use joinwright_model::join;
use joinwright_model::packages::Packages;

use super::advice::add_advice;
use super::manager::{PackageManager, write_file};
use super::requirements::{self, Requirement};
use super::runner::CommandRunner;
use super::selection::choose_packages;
use super::{etcd_start_blocker, host_state, in_progress};
use crate::apply::join_state::LocalJoinState;
use crate::bundle::Bundle;
use crate::host::progress::fail_point;
use crate::host::{containerd, exec, files};

/// A planned installation of packages.
pub struct Installation<'a> {
    bundle: &'a Bundle,
    /// The `packages` section of the cluster file.
    settings: &'a Packages,
    manager: &'static dyn PackageManager,
    /// The programs to install.
    requirements: Vec<Requirement>,
    has_joined: bool,
    /// Whether an earlier installation was interrupted.
    is_resumed: bool,
}

impl<'a> Installation<'a> {
    /// Finds the programs to install, without changing anything.
    ///
    /// Returns `None` if there is nothing to install. That is always so on an unsupported distribution, and with
    /// `packages: false` in the cluster file. A joined host gets only what a virtual address needs.
    pub fn plan(bundle: &'a Bundle) -> Result<Option<Self>> {
        let plan = &bundle.manifest.plan;
        let Some(manager) = host_state::find_package_manager()? else {
            return Ok(None);
        };
        let Some(settings) = &plan.packages else {
            return Ok(None);
        };
        let has_joined = LocalJoinState::read(plan)?.has_joined();
        let candidates = if has_joined {
            requirements::for_virtual_ip(plan)
        } else {
            requirements::for_node(plan, settings)
        };
        if candidates.is_empty() {
            return Ok(None);
        }

        let interrupted_programs = in_progress::read_programs()?;
        let mut installation = Self {
            bundle,
            settings,
            manager,
            requirements: Vec::new(),
            has_joined,
            is_resumed: interrupted_programs.is_some(),
        };
        let interrupted_programs = interrupted_programs.unwrap_or_default();
        for requirement in candidates {
            // An optional program is installed only together with the program that it accompanies.
            if let Some(main_program) = requirement.optional_companion_of
                && !installation.installs(main_program)
            {
                continue;
            }
            if interrupted_programs.contains(requirement.program)
                || host_state::needs_installing(&requirement, manager)?
            {
                installation.requirements.push(requirement);
            }
        }
        if !has_joined {
            installation
                .requirements
                .extend(host_state::find_missing_kernel_modules(bundle, manager)?);
        }

        if installation.requirements.is_empty() {
            return Ok(None);
        }
        Ok(Some(installation))
    }

    /// Describes the installation for the list of changes in a dry run.
    pub fn describe(&self) -> String {
        format!("install {}", join(&self.requirements, ", "))
    }

    /// Installs the packages. Returns a line for the list of changes.
    pub fn perform(&self, deadline: Instant) -> Result<String> {
        let runner = CommandRunner::for_bundle(self.bundle, deadline);
        // On a joined host, a new repository could make the host's own updates replace the kubelet.
        let repositories = Some(self.settings).filter(|_| !self.has_joined);
        let packages = choose_packages(self.manager, &runner, repositories, &self.requirements)?;
        let package_list = join(packages.iter().map(|package| package.name_with_version(" ")), ", ");
        print_stderr(&format!("installing {package_list}"));

        self.prepare()?;
        runner
            .retry_during_outage(|| self.manager.install_and_hold(&runner, &packages, self.is_resumed))
            .map_err(add_advice)?;
        // Tests can kill the process here, to simulate a power cut.
        fail_point("packages-installed");
        self.finish()?;
        Ok(format!("installed {package_list}"))
    }

    fn installs(&self, program: &str) -> bool {
        self.requirements
            .iter()
            .any(|requirement| requirement.program == program)
    }

    /// Records that the installation begins, and writes the files that must exist before the packages do.
    fn prepare(&self) -> Result<()> {
        let programs = self.requirements.iter().map(|requirement| requirement.program);
        in_progress::save(programs.map(str::to_owned).collect())?;

        // containerd's package keeps an existing config, so this one is used instead of the package's.
        if self.installs("containerd")
            && exec::find_executable("containerd").is_none()
            && !files::exists(containerd::CONFIG_PATH)?
        {
            let cgroup_driver = &self.bundle.manifest.plan.kubernetes.kubelet.cgroup_driver;
            let config = containerd::initial_config(cgroup_driver == "systemd")?;
            write_file(containerd::CONFIG_PATH, config)?;
        }
        if self.installs("etcd") {
            // etcd's package would otherwise start a new etcd cluster with one member.
            etcd_start_blocker::create()?;
        }
        Ok(())
    }

    /// Leaves a newly installed etcd disabled, starts containerd, and records that the installation has finished.
    fn finish(&self) -> Result<()> {
        // The start blocker, a systemd drop-in that `prepare` writes, exists only if etcd is among the new packages.
        let should_disable_etcd = etcd_start_blocker::exists()?;
        etcd_start_blocker::remove(should_disable_etcd)?;
        if self.installs("containerd") {
            exec::run("systemctl", &["enable", "--now", "containerd.service"])?;
        }
        in_progress::clear()
    }
}
