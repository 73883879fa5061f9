//! The running kernel: its release, build, modules and cgroups.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use joinwright_common::files::{LARGEST_FILE, read_if_present};
use joinwright_model::cni::CniName;
use joinwright_model::kernel;
use joinwright_model::systemd::words;
use joinwright_model::text_file::Place;

use super::{Fact, Facts};
use crate::host::files;
use crate::host::modules;
use crate::host::systemd::Unit;

pub fn command_line(_: &Facts) -> Fact<Vec<String>> {
    Ok(words(&files::required("/proc/cmdline")?.text))
}

pub fn release(_: &Facts) -> Fact<String> {
    Ok(files::required("/proc/sys/kernel/osrelease")?.text.trim().to_owned())
}

pub struct Config {
    pub path: String,
    /// Without `CONFIG_`: `y` or `m`, for the options that are on.
    pub options: BTreeMap<String, char>,
}

pub fn config(facts: &Facts) -> Fact<Option<Config>> {
    let release = facts.kernel_release()?;
    let modules = format!("/lib/modules/{release}");
    for path in [
        "/proc/config.gz".to_owned(),
        format!("/boot/config-{release}"),
        format!("{modules}/config"),
        format!("{modules}/build/.config"),
        format!("/usr/lib/ostree-boot/config-{release}"),
        "/usr/src/linux/.config".into(),
    ] {
        let Some(bytes) = read_if_present(Path::new(&path))? else {
            continue;
        };
        let mut text = String::new();
        if path.ends_with(".gz") {
            let mut unpacked = flate2::read::GzDecoder::new(bytes.as_slice()).take(LARGEST_FILE);
            unpacked
                .read_to_string(&mut text)
                .with_context(|| format!("cannot unpack {path}"))?;
        } else {
            text = String::from_utf8_lossy(&bytes).into_owned();
        }
        let option = |line: &str| {
            let (name, value) = line.strip_prefix("CONFIG_")?.split_once('=')?;
            Some((
                name.to_owned(),
                value.parse().ok().filter(|value| matches!(value, 'y' | 'm'))?,
            ))
        };
        return Ok(Some(Config {
            options: text.lines().filter_map(option).collect(),
            path,
        }));
    }
    Ok(None)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModuleState {
    BuiltIn,
    Loaded,
    /// Installed, and not loaded.
    Loadable,
    Missing,
    /// Not loaded, and the host has no index of modules, as in a container.
    Unlisted,
}

pub struct Module {
    pub name: &'static str,
    pub state: ModuleState,
    pub loaded_at_boot: Option<Place>,
    pub blocked: Option<Place>,
}

/// What shows that a module's code is in the kernel, where /sys/module may not.
fn is_at_work(name: &str) -> anyhow::Result<bool> {
    Ok(match name {
        "br_netfilter" => files::exists("/proc/sys/net/bridge")?,
        "overlay" => files::required("/proc/filesystems")?.text.contains("\toverlay\n"),
        _ => files::exists(&format!("/sys/module/{name}"))?,
    })
}

fn option_of(module: &str) -> String {
    match module {
        "br_netfilter" => "BRIDGE_NETFILTER".to_owned(),
        "overlay" => "OVERLAY_FS".to_owned(),
        "ipip" => "NET_IPIP".to_owned(),
        other => other.to_uppercase(),
    }
}

pub fn modules(facts: &Facts) -> Fact<Vec<Module>> {
    let index = |name: &str| {
        Ok::<_, super::FactError>(files::text(&format!(
            "/lib/modules/{}/{name}",
            facts.kernel_release()?
        ))?)
    };
    let (built_in, installed) = (index("modules.builtin")?.unwrap_or_default(), index("modules.dep")?);
    let mut lists = files::merged(&files::search_path("modules-load.d"), ".conf")?;
    if facts.units()?.is("systemd-modules-load.service", Unit::is_masked) {
        lists.clear();
    }
    let modprobe = files::merged(&files::search_path("modprobe.d"), ".conf")?;
    let module = |name: &'static str| -> Fact<Module> {
        let option = || {
            Some(
                facts
                    .kernel_config()
                    .ok()?
                    .as_ref()?
                    .options
                    .get(&option_of(name))
                    .copied(),
            )
        };
        let state = match &installed {
            _ if files::exists(&format!("/sys/module/{name}/initstate"))? => ModuleState::Loaded,
            _ if is_at_work(name)? || modules::is_indexed(name, &built_in.text) => ModuleState::BuiltIn,
            Some(index) if modules::is_indexed(name, &index.text) => ModuleState::Loadable,
            Some(_) => ModuleState::Missing,
            None => match option() {
                Some(Some('y')) => ModuleState::BuiltIn,
                Some(None) => ModuleState::Missing,
                _ => ModuleState::Unlisted,
            },
        };
        let command_line = facts.command_line()?;
        let loaded_at_boot = modules::loaded_by(name, &lists, command_line);
        Ok(Module {
            name,
            state,
            loaded_at_boot,
            blocked: modules::blocked_by(name, &modprobe, command_line),
        })
    };
    kernel::modules(facts.expected.cni.unwrap_or(CniName::None.into()))
        .into_iter()
        .map(module)
        .collect()
}

pub struct Cgroups {
    pub unified: bool,
    pub controllers: Vec<String>,
}

pub fn cgroups(_: &Facts) -> Fact<Cgroups> {
    if let Some(list) = files::value("/sys/fs/cgroup/cgroup.controllers")? {
        return Ok(Cgroups {
            unified: true,
            controllers: words(&list),
        });
    }
    let table = files::required("/proc/cgroups")?;
    let enabled = table
        .statements()
        .map(|(_, line)| words(line))
        .filter(|row| row.get(3).is_some_and(|on| on == "1"));
    Ok(Cgroups {
        unified: false,
        controllers: enabled.filter_map(|row| row.into_iter().next()).collect(),
    })
}
