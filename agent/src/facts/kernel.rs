//! Reads the running kernel's command line, release, build options and cgroups.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use flate2::read::GzDecoder;
use joinwright_common::files::{MAX_FILE_SIZE, read_if_present};
use joinwright_model::systemd::split_words;

use super::{FactResult, Facts};
use crate::host::files;

pub fn read_command_line(_: &Facts) -> FactResult<Vec<String>> {
    Ok(split_words(&files::read_required("/proc/cmdline")?.text))
}

/// Reads the kernel's release, as `uname -r` prints it.
pub fn read_release(_: &Facts) -> FactResult<String> {
    Ok(files::read_required("/proc/sys/kernel/osrelease")?
        .text
        .trim()
        .to_owned())
}

/// The options with which the kernel was built.
pub struct KernelConfig {
    /// The file from which they were read.
    pub path: String,
    /// The options that are on, without the prefix `CONFIG_`. The value is `y` for built in, or `m` for a module.
    pub options: BTreeMap<String, char>,
}

/// Reads the kernel's build options from the first of the usual files that exists.
pub fn read_config(facts: &Facts) -> FactResult<Option<KernelConfig>> {
    let release = facts.kernel_release()?;
    let candidates = [
        "/proc/config.gz".to_owned(),
        format!("/boot/config-{release}"),
        format!("/lib/modules/{release}/config"),
        format!("/lib/modules/{release}/build/.config"),
        format!("/usr/lib/ostree-boot/config-{release}"),
        "/usr/src/linux/.config".to_owned(),
    ];
    for path in candidates {
        if let Some(text) = read_plain_or_gzipped(&path)? {
            let options = text.lines().filter_map(parse_enabled_option).collect();
            return Ok(Some(KernelConfig { path, options }));
        }
    }
    Ok(None)
}

fn read_plain_or_gzipped(path: &str) -> anyhow::Result<Option<String>> {
    let Some(bytes) = read_if_present(Path::new(path))? else {
        return Ok(None);
    };
    if !path.ends_with(".gz") {
        return Ok(Some(String::from_utf8_lossy(&bytes).into_owned()));
    }
    let mut text = String::new();
    GzDecoder::new(bytes.as_slice())
        .take(MAX_FILE_SIZE)
        .read_to_string(&mut text)
        .with_context(|| format!("cannot unpack {path}"))?;
    Ok(Some(text))
}

/// Parses a line such as `CONFIG_OVERLAY_FS=m`.
fn parse_enabled_option(line: &str) -> Option<(String, char)> {
    let (name, value) = line.strip_prefix("CONFIG_")?.split_once('=')?;
    match value {
        "y" => Some((name.to_owned(), 'y')),
        "m" => Some((name.to_owned(), 'm')),
        _ => None,
    }
}

/// The cgroup version that the host uses, and its enabled controllers.
pub struct Cgroups {
    /// Whether the host uses the unified hierarchy, which is cgroup v2.
    pub unified: bool,
    pub controllers: Vec<String>,
}

pub fn read_cgroups(_: &Facts) -> FactResult<Cgroups> {
    if let Some(controllers) = files::read_value("/sys/fs/cgroup/cgroup.controllers")? {
        return Ok(Cgroups {
            unified: true,
            controllers: split_words(&controllers),
        });
    }

    let mut controllers = Vec::new();
    for (_, line) in files::read_required("/proc/cgroups")?.content_lines() {
        if let [name, _hierarchy, _cgroup_count, enabled, ..] = split_words(line).as_slice()
            && enabled == "1"
        {
            controllers.push(name.clone());
        }
    }
    Ok(Cgroups {
        unified: false,
        controllers,
    })
}
