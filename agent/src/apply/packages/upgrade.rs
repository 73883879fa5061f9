//! Upgrades Kubernetes' and etcd's packages on a joined node, for `converge`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use joinwright_model::join;

use super::advice::add_advice;
use super::manager::PackageManager;
use super::requirements::{self, ChosenPackage, Requirement};
use super::runner::CommandRunner;
use super::{host_state, selection};
use crate::bundle::Bundle;
use crate::host::exec;
use crate::host::progress::report_progress;

const SELECTION_TIMEOUT: Duration = Duration::from_secs(2 * 60);
const INSTALLATION_TIMEOUT: Duration = Duration::from_secs(20 * 60);

/// The programs that are to get the bundle's version from packages.
pub struct PackageUpgrade<'a> {
    bundle: &'a Bundle,
    /// `None` if joinwright installs no packages on this host.
    manager: Option<&'static dyn PackageManager>,
    requirements: Vec<Requirement>,
}

impl<'a> PackageUpgrade<'a> {
    /// Changes nothing. Fails if one of `programs` has another version, and no package can replace it.
    ///
    /// A package that has the version already is included, because an installation may have been interrupted.
    pub fn plan(bundle: &'a Bundle, programs: &[&str]) -> Result<Self> {
        let plan = &bundle.manifest.plan;
        let manager = host_state::find_package_manager()?.filter(|_| plan.packages.is_some());
        let mut requirements = Vec::new();
        for requirement in requirements::for_node(plan, &plan.packages.clone().unwrap_or_default()) {
            let name = requirement.program;
            let is_optional = requirement.optional_companion_of.is_some();
            let path = exec::find_executable(name).and_then(|path| path.canonicalize().ok());
            if !programs.contains(&name) || (is_optional && path.is_none()) {
                continue;
            }
            let is_replaceable = manager.is_some_and(|manager| {
                path.as_ref()
                    .is_none_or(|path| manager.is_from_package(&path.to_string_lossy()))
            });
            let has_version =
                host_state::read_version(name).is_some_and(|version| requirement.is_met_by(&version.to_string()));
            if is_replaceable {
                requirements.push(requirement);
            } else if !has_version && !is_optional {
                let reason = match (&plan.packages, manager) {
                    (None, _) => "the cluster file has `packages: false`".to_owned(),
                    (_, None) => "joinwright installs no packages on this distribution".to_owned(),
                    _ => format!("this host's {name} does not come from a package"),
                };
                bail!("install {requirement} on this host yourself, because {reason}");
            }
        }
        Ok(Self {
            bundle,
            manager,
            requirements,
        })
    }

    /// Points the host at the bundle's repositories. Fails unless they offer every program.
    pub fn find_packages(&self) -> Result<Vec<ChosenPackage>> {
        let Some(manager) = self.manager.filter(|_| !self.requirements.is_empty()) else {
            return Ok(Vec::new());
        };
        let runner = CommandRunner::for_bundle(self.bundle, Instant::now() + SELECTION_TIMEOUT);
        let settings = self.bundle.manifest.plan.packages.as_ref();
        selection::choose_packages(manager, &runner, settings, &self.requirements)
    }

    /// Installs some of the packages that [`Self::find_packages`] has found, and holds them again.
    pub fn install(&self, packages: &[ChosenPackage]) -> Result<()> {
        let Some(manager) = self.manager.filter(|_| !packages.is_empty()) else {
            return Ok(());
        };
        report_progress(&format!(
            "installing {}",
            join(packages.iter().map(|package| package.name_with_version(" ")), ", ")
        ));
        let runner = CommandRunner::for_bundle(self.bundle, Instant::now() + INSTALLATION_TIMEOUT);
        let may_be_resumed = true;
        runner
            .retry_during_outage(|| manager.install_and_hold(&runner, packages, may_be_resumed))
            .map_err(add_advice)
    }
}
