//! Plans and performs the installation of the packages that a host lacks.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};
use joinwright_common::durable;
use joinwright_common::files::read_if_present;
use joinwright_common::output::print_stderr;
use joinwright_model::join;
use joinwright_model::packages::Packages;
use joinwright_model::paths::PROXY_ENV;
use joinwright_model::systemd::parse_environment_file;
use joinwright_model::text_file::TextFile;

use super::advice::add_advice;
use super::manager::{PackageManager, write_file};
use super::requirements::{self, ChosenPackage, Requirement};
use super::runner::{CommandRunner, format_last_lines};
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
        let runner = CommandRunner {
            environment: self.environment(),
            deadline,
        };
        let packages = self
            .choose_packages_or_restore_repositories(&runner)
            .map_err(add_advice)?;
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

    /// Returns the environment variables for the package manager: the bundle's proxy, and those for unattended use.
    fn environment(&self) -> Vec<(String, String)> {
        let proxy_text = String::from_utf8_lossy(self.bundle.file_content(PROXY_ENV).unwrap_or_default());
        let mut environment: Vec<_> = parse_environment_file(&TextFile::new(PROXY_ENV, proxy_text))
            .into_iter()
            .map(|variable| (variable.key, variable.value))
            .collect();

        let inherited_path = std::env::var("PATH").unwrap_or("/usr/bin".into());
        let search_path = format!("{inherited_path}:{}", exec::STANDARD_PATH);
        for (name, value) in [
            ("LC_ALL", "C"),
            ("DEBIAN_FRONTEND", "noninteractive"),
            // needrestart would restart services that have nothing to do with the cluster.
            ("NEEDRESTART_SUSPEND", "1"),
            ("PATH", &search_path),
        ] {
            environment.push((name.to_owned(), value.to_owned()));
        }
        environment
    }

    /// Adds the bundle's repositories and chooses the packages. If that fails, it restores the file that lists the
    /// repositories, because an unusable repository would break the host's own updates.
    fn choose_packages_or_restore_repositories(&self, runner: &CommandRunner) -> Result<Vec<ChosenPackage>> {
        let path = self.manager.repositories_file();
        let old_content = read_if_present(Path::new(path))?;

        let result = runner.retry_during_outage(|| self.add_repositories_and_choose(runner));
        if result.is_err() {
            // The first error is the one to report, even if this fails too.
            let _ = match old_content {
                Some(content) => write_file(path, content),
                None => durable::remove(Path::new(path)),
            };
        }
        result
    }

    fn add_repositories_and_choose(&self, runner: &CommandRunner) -> Result<Vec<ChosenPackage>> {
        let all_repositories = self.settings.repositories.iter();
        let repositories: Vec<_> = all_repositories
            .filter(|repository| repository.format == self.manager.format())
            .collect();
        // On a joined host, a new repository could make the host's own updates replace the kubelet.
        if !self.has_joined {
            self.manager.add_repositories(runner, &repositories)?;
        }
        let refresh_messages = self.manager.refresh(runner)?;

        match self.choose_packages(runner) {
            // A failed refresh is the likely reason why a package is not found.
            Err(error) if !refresh_messages.is_empty() && Instant::now() < runner.deadline => Err(anyhow!(
                "{error:#}. Refreshing the package lists ended with:{}",
                format_last_lines(&refresh_messages)
            )),
            result => result,
        }
    }

    fn choose_packages(&self, runner: &CommandRunner) -> Result<Vec<ChosenPackage>> {
        let mut packages = Vec::new();
        for requirement in &self.requirements {
            let package = requirement.choose_package(|name| self.manager.available_versions(runner, name))?;
            // One package may provide several programs.
            packages.extend(package.filter(|package| !packages.contains(package)));
        }
        Ok(packages)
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
