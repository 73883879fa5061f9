//! Adds the bundle's repositories to the host's, and chooses the packages from them.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};
use joinwright_common::durable;
use joinwright_common::files::read_if_present;
use joinwright_model::packages::Packages;

use super::advice::add_advice;
use super::manager::{PackageManager, write_file};
use super::requirements::{ChosenPackage, Requirement};
use super::runner::{CommandRunner, format_last_lines};

/// Adds the repositories of `settings`, if that is given, and chooses the packages. If that fails, it restores the file
/// that lists the repositories, because an unusable repository would break the host's own updates.
pub fn choose_packages(
    manager: &dyn PackageManager,
    runner: &CommandRunner,
    settings: Option<&Packages>,
    requirements: &[Requirement],
) -> Result<Vec<ChosenPackage>> {
    let path = manager.repositories_file();
    let old_content = read_if_present(Path::new(path))?;
    let result = runner.retry_during_outage(|| {
        if let Some(settings) = settings {
            let repositories = settings.repositories.iter();
            let repositories: Vec<_> = repositories
                .filter(|repository| repository.format == manager.format())
                .collect();
            manager.add_repositories(runner, &repositories)?;
        }
        refresh_and_choose(manager, runner, requirements)
    });
    if result.is_err() {
        // The first error is the one to report, even if this fails too.
        let _ = match old_content {
            Some(content) => write_file(path, content),
            None => durable::remove(Path::new(path)),
        };
    }
    result.map_err(add_advice)
}

fn refresh_and_choose(
    manager: &dyn PackageManager,
    runner: &CommandRunner,
    requirements: &[Requirement],
) -> Result<Vec<ChosenPackage>> {
    let refresh_messages = manager.refresh(runner)?;
    let mut packages = Vec::new();
    for requirement in requirements {
        match requirement.choose_package(|name| manager.available_versions(runner, name)) {
            // One package may provide several programs.
            Ok(package) => packages.extend(package.filter(|package| !packages.contains(package))),
            // A failed refresh is the likely reason why a package is not found.
            Err(error) if !refresh_messages.is_empty() && Instant::now() < runner.deadline => {
                let last_lines = format_last_lines(&refresh_messages);
                return Err(anyhow!(
                    "{error:#}. Refreshing the package lists ended with:{last_lines}"
                ));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(packages)
}
