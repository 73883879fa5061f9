//! What systemd knows of its units.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use joinwright_model::systemd::{self, Setting};

use super::{files, program};

pub const AGENT_UNIT: &str = "joinwright-agent.service";

#[derive(Debug, Clone, Default)]
pub struct Unit {
    pub name: String,
    pub load_state: String,
    pub active_state: String,
    pub file_state: String,
    /// The unit file, then its drop-ins.
    pub files: Vec<String>,
    /// The file that a generator made it from.
    pub source: String,
    /// Its `Wants=` and `Requires=`.
    pub pulls_in: Vec<String>,
}

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// One for each name, in order. A unit that does not exist is there too, as `not-found`.
pub fn units(names: &[&str]) -> Result<Vec<Unit>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let properties =
        "--property=LoadState,ActiveState,UnitFileState,FragmentPath,DropInPaths,SourcePath,Wants,Requires";
    let shown = program::ask("systemctl", &[&["show", properties, "--"], names].concat())?;
    Ok(shown
        .split("\n\n")
        .zip(names)
        .map(|(block, name)| Unit::parse(name, block))
        .collect())
}

/// The names that show a trace of use. A service that runs has a link for the journal, and enabling one makes links.
fn traces(root: &Path) -> std::io::Result<BTreeSet<OsString>> {
    let mut names = BTreeSet::new();
    for entry in root.join("run/systemd/units").read_dir()? {
        names.extend(
            entry?
                .file_name()
                .to_str()
                .and_then(|name| name.strip_prefix("invocation:"))
                .map(OsString::from),
        );
    }
    // The journal's own is always there.
    if names.is_empty() {
        return Err(std::io::ErrorKind::Unsupported.into());
    }
    let top = root.join("etc/systemd/system");
    let mut folders = vec![top.clone()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let path = entry?.path();
            let target = path.read_link().unwrap_or_default();
            names.extend(
                [&path, &target]
                    .iter()
                    .filter_map(|it| it.file_name())
                    .map(OsString::from),
            );
            folders.extend((folder == top && path.is_dir()).then_some(path));
        }
    }
    Ok(names)
}

/// Leaves out the services that are certainly neither active nor enabled, without asking systemd.
pub fn maybe_in_use<'a>(services: &[&'a str]) -> Vec<&'a str> {
    let traces = traces(Path::new("/"));
    services
        .iter()
        .copied()
        .filter(|name| traces.as_ref().map_or(true, |all| all.contains(OsStr::new(name))))
        .collect()
}

impl Unit {
    fn parse(name: &str, block: &str) -> Self {
        let get = |key: &str| {
            block
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
                .unwrap_or("")
        };
        // systemctl quotes a list's items where they hold a backslash, as escaped unit names do.
        let list = |key: &str| systemd::words(get(key));
        let fragment = Some(get("FragmentPath").to_owned()).filter(|path| !path.is_empty());
        Self {
            name: name.to_owned(),
            load_state: get("LoadState").to_owned(),
            active_state: get("ActiveState").to_owned(),
            file_state: get("UnitFileState").to_owned(),
            files: fragment.into_iter().chain(list("DropInPaths")).collect(),
            source: get("SourcePath").to_owned(),
            pulls_in: [list("Wants"), list("Requires")].concat(),
        }
    }

    pub fn exists(&self) -> bool {
        !matches!(self.load_state.as_str(), "" | "not-found")
    }

    pub fn is_masked(&self) -> bool {
        self.load_state == "masked"
    }

    pub fn is_active(&self) -> bool {
        self.active_state == "active"
    }

    pub fn is_enabled(&self) -> bool {
        self.file_state == "enabled"
    }

    /// Now, or from the next boot on.
    pub fn is_in_use(&self) -> bool {
        self.is_active() || self.is_enabled()
    }

    pub fn settings(&self) -> Result<Vec<Setting>> {
        let files: Vec<_> = self.files.iter().map(|path| files::text(path)).collect::<Result<_>>()?;
        let host_name = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let expand = |it: Setting| Setting {
            value: systemd::with_specifiers(&it.value, &self.name, &host_name),
            ..it
        };
        Ok(files.iter().flatten().flat_map(systemd::settings).map(expand).collect())
    }

    /// Its variables; of two with one name, the later counts.
    pub fn environment(&self) -> Result<Vec<Setting>> {
        systemd::variables(&self.settings()?, |line| {
            matching(line.value.trim_start_matches('-'))
                .iter()
                .filter_map(|path| files::text(path).transpose())
                .collect()
        })
    }

    /// Its command, with `$VARIABLE` expanded.
    pub fn command(&self) -> Result<Vec<String>> {
        Ok(systemd::command(&self.settings()?, &self.environment()?)
            .into_iter()
            .map(|word| word.text)
            .collect())
    }
}

/// The files that an `EnvironmentFile=` stands for. One that we may not look for is among them.
pub fn matching(pattern: &str) -> Vec<String> {
    let pattern = pattern.replace("%%", "%");
    match glob::glob(&pattern) {
        Ok(paths) if pattern.contains(['*', '?', '[']) => {
            paths.flatten().map(|path| path.to_string_lossy().into()).collect()
        }
        _ => files::exists(&pattern)
            .unwrap_or(true)
            .then_some(pattern)
            .into_iter()
            .collect(),
    }
}

/// The value of the last `--name=value` or `--name value`.
pub fn flag<'a>(command: &'a [String], name: &str) -> Option<&'a str> {
    systemd::flag(command, name).map(|(value, _)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_flag_of_that_exact_name_counts() {
        let command = systemd::words("kubelet --config=a --config b --config-dir=c");
        assert_eq!((flag(&command, "config"), flag(&command, "node-ip")), (Some("b"), None));
    }

    #[test]
    fn a_service_leaves_a_trace_by_running_being_wanted_or_an_alias() {
        let root = tempfile::tempdir().unwrap();
        let link = |path: &str, target: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(target, path).unwrap();
        };
        link(
            "etc/systemd/system/a.target.wants/wanted.service",
            "/usr/lib/systemd/system/wanted.service",
        );
        link(
            "etc/systemd/system/alias.service",
            "/usr/lib/systemd/system/behind.service",
        );
        link("run/systemd/units/log-level-max:idle.service", "7");
        assert!(
            traces(root.path()).is_err(),
            "a systemd that keeps no such links must be asked"
        );
        link("run/systemd/units/invocation:running.service", "1");
        let found = Vec::from_iter(traces(root.path()).unwrap());
        assert_eq!(
            found,
            [
                "a.target.wants",
                "alias.service",
                "behind.service",
                "running.service",
                "wanted.service"
            ]
        );
    }

    #[test]
    fn escaped_unit_names_are_unquoted() {
        let unit = Unit::parse(
            "swap.target",
            "Requires=\"dev-disk-by\\\\x2duuid-1.swap\" dev-zram0.swap\nWants=",
        );
        assert_eq!(unit.pulls_in, ["dev-disk-by\\x2duuid-1.swap", "dev-zram0.swap"]);
    }
}
