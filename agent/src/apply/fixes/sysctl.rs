//! Plans to turn on the sysctls for forwarding and for bridged traffic, and to keep them on after a reboot.
//!
//! The bundle has a file that turns them on at boot. This module comments out the lines elsewhere that override it.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::bundle::FileKind;
use joinwright_model::kernel::{bridge_sysctl, needs_bridge_netfilter};
use joinwright_model::net::Family;
use joinwright_model::paths::SYSCTL_CONF;
use joinwright_model::text_file::{FileLocation, TextFile};

use crate::apply::change::Change;
use crate::apply::change_set::ChangeSet;
use crate::facts::sysctl::read_live_sysctl;
use crate::facts::{FactResult, Facts};
use crate::host::file_state::FileState;
use crate::host::files;
use crate::host::sysctl::{SysctlConfig, SysctlLine, forwarding_keys, to_proc_sys_path};

/// The file that sets `accept_ra` at boot. Its name sorts last, so that no other file overrides it.
const ACCEPT_RA_FILE: &str = "/etc/sysctl.d/zz-joinwright-ra.conf";
const COMMENT_PREFIX: &str = "# Turned off by joinwright: ";

/// Plans the edits to the sysctl files, and the values in the running kernel.
pub fn plan(facts: &Facts, change_set: &mut ChangeSet) -> FactResult<()> {
    let sysctls = facts.sysctls()?;
    let interface = sysctls.interface.as_deref();
    let keys = required_keys(facts, interface);

    // The files are evaluated as they will be once the bundle's own file is installed.
    let mut sources = sysctls.boot_config.clone();
    let bundle_file = facts.expected.read_file(SYSCTL_CONF)?.unwrap_or_default();
    sources.insert_drop_in(TextFile::new(SYSCTL_CONF, String::from_utf8_lossy(&bundle_file)));
    let overriding_lines = find_overriding_lines(sources, &keys, interface, &mut change_set.notes);
    plan_commenting_out(&overriding_lines, change_set)?;

    // Set `accept_ra` before turning on forwarding, or the host would lose the routes from router advertisements.
    if facts.expected.ip_families().contains(&Family::V6) {
        plan_accept_ra(facts, change_set)?;
    }
    for key in keys {
        if sysctls.live.get(&key) == Some(&false) {
            change_set.changes.push(Change::Sysctl {
                key,
                value: "1".to_owned(),
            });
        }
    }
    Ok(())
}

/// Returns the sysctls that must be on, as paths below /proc/sys.
fn required_keys(facts: &Facts, interface: Option<&str>) -> Vec<String> {
    let families = facts.expected.ip_families();
    let mut keys: Vec<_> = families
        .iter()
        .flat_map(|family| forwarding_keys(*family, interface))
        .collect();
    if facts.expected.cni.is_some_and(needs_bridge_netfilter) {
        keys.extend(families.iter().map(|family| to_proc_sys_path(bridge_sysctl(*family))));
    }
    keys
}

/// Returns the lines to comment out, so that neither a boot nor `sysctl --system` leaves any of `keys` off.
///
/// Removing one line may uncover another, so the files are evaluated again after each. A line that is not safe to
/// remove gets a note instead.
fn find_overriding_lines(
    mut sources: SysctlConfig,
    keys: &[String],
    interface: Option<&str>,
    notes: &mut Vec<String>,
) -> Vec<SysctlLine> {
    let mut overriding_lines = Vec::new();
    let mut uneditable_lines = BTreeSet::new();
    while let Some(line) = next_overriding_line(&sources, keys, interface, &uneditable_lines) {
        if is_safe_to_comment_out(&line, &sources) {
            sources.ignored_lines.insert(line.location.clone());
            overriding_lines.push(line);
        } else if uneditable_lines.insert(line.location.clone()) {
            notes.push(format!(
                "{line}, which joinwright cannot change safely. Change it by hand."
            ));
        } else {
            // This line has its note already, and would be found again forever.
            break;
        }
    }
    overriding_lines
}

/// Returns a line that turns one of `keys` off and is not in `uneditable_lines`.
///
/// If there is none, it returns a line whose invalid value overrides a valid one, and so keeps a key from turning on.
fn next_overriding_line(
    sources: &SysctlConfig,
    keys: &[String],
    interface: Option<&str>,
    uneditable_lines: &BTreeSet<FileLocation>,
) -> Option<SysctlLine> {
    for values in [
        sources.values_after_boot(interface),
        sources.values_after_reload(interface),
    ] {
        for key in keys {
            let value = values.get(key);
            if !value.is_on
                && let Some(line) = value.set_by
                && !uneditable_lines.contains(&line.location)
            {
                return Some(line);
            }
        }
    }
    sources.find_invalid_override(keys, interface)
}

/// Whether the line can be commented out without side effects. It must be in a sysctl file, not in systemd-networkd's
/// config, and have no wildcard that matches other settings.
fn is_safe_to_comment_out(line: &SysctlLine, sources: &SysctlConfig) -> bool {
    // A setting on the kernel's command line has no line number.
    let has_line_number = line.location.line > 0;
    has_line_number && line.affects_one_setting() && !sources.networkd.contains(line)
}

/// Plans one edit for each file that has some of `lines`.
fn plan_commenting_out(lines: &[SysctlLine], change_set: &mut ChangeSet) -> FactResult<()> {
    let mut lines_by_file: BTreeMap<&String, Vec<&SysctlLine>> = BTreeMap::new();
    for line in lines {
        lines_by_file.entry(&line.location.path).or_default().push(line);
    }

    for (path, lines) in lines_by_file {
        let line_numbers: Vec<_> = lines.iter().map(|line| line.location.line).collect();
        let original = FileState::read(path)?;
        let new_content = comment_out(original.content().unwrap_or_default(), &line_numbers);
        change_set.plan_file(
            &path_for_edit(lines[0]),
            FileKind::Config,
            original.with_content(new_content),
        )?;
    }
    Ok(())
}

/// Returns where to write the edited version of the file that has `line`.
///
/// A file outside /etc belongs to a package, so the edited version goes to /etc/sysctl.d. There it overrides the
/// original, because it has the same name.
fn path_for_edit(line: &SysctlLine) -> String {
    let path = &line.location.path;
    if path.starts_with("/etc/") {
        return path.clone();
    }
    // If the file is read through a symbolic link, the link's name counts.
    let path_as_read = line.symlink.as_ref().unwrap_or(path);
    let file_name = path_as_read.rsplit('/').next().unwrap_or_default();
    format!("/etc/sysctl.d/{file_name}")
}

/// Comments out the given lines, which are counted from 1. All other bytes stay as they are, in any encoding.
fn comment_out(content: &[u8], line_numbers: &[usize]) -> Vec<u8> {
    let mut edited = Vec::new();
    for (line, number) in content.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        if line_numbers.contains(&number) {
            edited.extend(COMMENT_PREFIX.as_bytes());
        }
        edited.extend(line);
    }
    edited
}

/// Plans to change `accept_ra` from 1 to 2 on the interfaces that have routes from router advertisements.
///
/// With 1, a host that forwards IPv6 ignores the advertisements, and so loses its default route. With 2, it still
/// accepts them.
fn plan_accept_ra(facts: &Facts, change_set: &mut ChangeSet) -> FactResult<()> {
    let advertised_routes = facts
        .links()?
        .routes
        .iter()
        .filter(|route| route.is_from_router_advertisement);
    let interfaces: BTreeSet<_> = advertised_routes.map(|route| &route.interface).collect();
    let mut file_text = match files::read_text(ACCEPT_RA_FILE)? {
        Some(file) => file.text,
        None => "# Written by joinwright.\n".to_owned(),
    };

    let mut has_changes = false;
    for interface in interfaces {
        let key = format!("net/ipv6/conf/{interface}/accept_ra");
        if read_live_sysctl(&key)?.as_deref() != Some("1") {
            continue;
        }
        let line = format!("{key} = 2\n");
        if !file_text.contains(&line) {
            file_text += &line;
        }
        change_set.changes.push(Change::Sysctl {
            key,
            value: "2".to_owned(),
        });
        has_changes = true;
    }

    if has_changes {
        let note = "This host gets IPv6 routes from router advertisements, so accept_ra must stay 2. If \
                    /etc/network/interfaces sets it, as `inet6 dhcp` does implicitly, add `accept_ra 2` there.";
        change_set.notes.push(note.to_owned());
        change_set.plan_file(ACCEPT_RA_FILE, FileKind::Config, FileState::world_readable(file_text))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::sysctl::SysctlFile;

    const BUNDLE_FILE: &str = "net.ipv4.ip_forward = 1";

    /// Evaluates files named a, b, c and so on. Returns the locations of the overriding lines, and the notes.
    fn evaluate(file_texts: &[&str]) -> (Vec<String>, Vec<String>) {
        let mut sources = SysctlConfig::default();
        for (text, name) in file_texts.iter().zip('a'..) {
            sources.drop_ins.push(SysctlFile {
                file: TextFile::new(name, *text),
                symlink: None,
            });
        }

        let keys = forwarding_keys(Family::V4, Some("eth0"));
        let mut notes = Vec::new();
        let lines = find_overriding_lines(sources, &keys, Some("eth0"), &mut notes);
        let locations = lines.iter().map(|line| line.location.to_string()).collect();
        (locations, notes)
    }

    #[test]
    fn exactly_the_overriding_lines_are_found() {
        let earlier = "net.ipv4.ip_forward=0";
        let later = "net.ipv4.ip_forward=0\nvm.swappiness=0\nnet.ipv4.conf.*.forwarding=0\nnet.ipv4.ip_forward=no";
        let (mut locations, notes) = evaluate(&[earlier, BUNDLE_FILE, later]);
        locations.sort();
        assert_eq!(locations, ["c:1", "c:3", "c:4"]);
        assert!(notes.is_empty(), "{notes:?}");
    }

    #[test]
    fn a_line_that_also_sets_other_sysctls_only_gets_a_note() {
        let (locations, notes) = evaluate(&[BUNDLE_FILE, "net.ipv4.conf.all.* = 0"]);
        assert!(locations.is_empty(), "{locations:?}");
        assert!(
            notes[0].starts_with("b:1 sets net.ipv4.conf.all.* = 0, which joinwright cannot change safely"),
            "{notes:?}"
        );
    }

    #[test]
    fn commenting_out_keeps_all_other_bytes() {
        assert_eq!(
            comment_out(b"caf\xe9\r\nb\nc", &[2]),
            b"caf\xe9\r\n# Turned off by joinwright: b\nc"
        );
    }
}
