//! Plans keepalived's files, and starts, reloads or stops it to match them.

use anyhow::Result;
use joinwright_model::bundle::{FileKind, FileMode, Owner};
use joinwright_model::join;
use joinwright_model::paths::{KEEPALIVED_CONF, KEEPALIVED_DROP_IN, KEEPALIVED_SCRIPT};

use super::change::{Change, UnitAction};
use super::change_set::ChangeSet;
use crate::facts::Facts;
use crate::host::file_state::{FileAccess, FileState};
use crate::host::systemd::{self, Unit};
use crate::keepalived::{ConfigAuthor, UNIT, VrrpInstance};

/// The link that `systemctl enable` would create. It is planned as a file, so that `rollback` undoes it.
const ENABLE_LINK: &str = "/etc/systemd/system/multi-user.target.wants/keepalived.service";
const EXECUTABLE: FileMode = FileMode(0o755);

/// Plans to hold the bundle's virtual address, or to stop holding one that it no longer has. `is_resumed` means that an
/// interrupted apply may have written the files already.
///
/// Returns the reasons for `apply` to refuse the bundle, which `--force` overrides.
pub fn plan(facts: &Facts, is_resumed: bool, change_set: &mut ChangeSet) -> Result<Vec<String>> {
    let Some(instance) = VrrpInstance::new(facts.expected.require_plan()?, facts.links()?)? else {
        // Someone else's config may be unreadable, and does not matter here.
        if matches!(ConfigAuthor::read(), Ok(ConfigAuthor::Joinwright)) {
            for path in [ENABLE_LINK, KEEPALIVED_SCRIPT, KEEPALIVED_DROP_IN, KEEPALIVED_CONF] {
                change_set.plan_file(path, FileKind::Config, FileState::Absent)?;
            }
            plan_unit_action(is_resumed, change_set)?;
        }
        return Ok(Vec::new());
    };

    let author = ConfigAuthor::read()?;
    for (path, content) in instance.files() {
        let mode = if path == KEEPALIVED_SCRIPT {
            EXECUTABLE
        } else {
            FileMode::PUBLIC
        };
        // A diff must not show someone else's config, which may have a password.
        let is_foreign = path == KEEPALIVED_CONF && author == ConfigAuthor::SomeoneElse;
        let kind = if is_foreign {
            FileKind::CustomSecret
        } else {
            FileKind::Config
        };
        let access = FileAccess::new(mode, Owner::Root);
        change_set.plan_file(
            path,
            kind,
            FileState::File {
                content: content.into_bytes(),
                access,
            },
        )?;
    }

    let unit = find_unit()?;
    match &unit {
        Some(unit) if !unit.is_enabled() => {
            let target = unit.files.first().cloned().unwrap_or_default().into();
            change_set.plan_file(ENABLE_LINK, FileKind::Config, FileState::Link { target })?;
        }
        Some(_) => {}
        None => change_set.notes.push(format!(
            "This host cannot hold the virtual address until {UNIT} is installed, and not masked."
        )),
    }
    plan_unit_action(is_resumed, change_set)?;
    Ok(Vec::from_iter(find_refusal(facts, &instance, author, unit.as_ref())))
}

fn find_refusal(facts: &Facts, instance: &VrrpInstance, author: ConfigAuthor, unit: Option<&Unit>) -> Option<String> {
    if author == ConfigAuthor::SomeoneElse && unit.is_some_and(Unit::is_active_or_enabled) {
        return Some(format!(
            "keepalived is in use with a {KEEPALIVED_CONF} that joinwright did not write, and `kubernetes.virtualIP` \
             would replace it; if that config is no longer needed, run `systemctl disable --now keepalived`"
        ));
    }

    let is_running_already = author == ConfigAuthor::Joinwright && unit.is_some_and(Unit::is_active);
    if is_running_already || facts.expected.waiver("cluster.virtual-ip").is_some() {
        return None;
    }
    // If the link cannot be asked, the check cluster.virtual-ip reports that.
    let strangers = &facts.virtual_ip_holders().ok()?.strangers;
    (!strangers.is_empty()).then(|| {
        format!(
            "the virtual address {} is in use by a host that is not one of the control planes, with the MAC address {}; \
             take the address from that host, or choose another",
            instance.virtual_ip,
            join(strangers, ", ")
        )
    })
}

/// Plans to start, reload or stop keepalived, so that it matches the files after the planned changes. It leaves alone a
/// keepalived whose config is someone else's, before and after.
///
/// A reload keeps the address where it is. Without it, the holder would not announce itself to a new control plane.
pub fn plan_unit_action(is_resumed: bool, change_set: &mut ChangeSet) -> Result<()> {
    let new_config = change_set.planned_state(KEEPALIVED_CONF);
    let author = match new_config {
        Some(config) => ConfigAuthor::of(config.content()),
        None if matches!(ConfigAuthor::read(), Ok(ConfigAuthor::Joinwright)) => ConfigAuthor::Joinwright,
        None => return Ok(()),
    };
    let Some(unit) = find_unit()? else { return Ok(()) };
    let will_be_enabled = match change_set.planned_state(ENABLE_LINK) {
        Some(link) => *link != FileState::Absent,
        None => unit.is_enabled(),
    };

    let should_run = will_be_enabled && author != ConfigAuthor::Nobody;
    let is_stopped = matches!(unit.active_state.as_str(), "inactive" | "failed");
    let action = match (should_run, unit.is_active()) {
        (true, false) => UnitAction::Start,
        (true, true) if new_config.is_some() || is_resumed => UnitAction::Reload,
        (false, _) if !is_stopped => UnitAction::Stop,
        _ => return Ok(()),
    };
    change_set.changes.push(Change::Unit { name: UNIT, action });
    Ok(())
}

/// Returns keepalived's unit, if it can be started.
fn find_unit() -> Result<Option<Unit>> {
    if !systemd::is_running() {
        return Ok(None);
    }
    let mut units = systemd::show_units(&[UNIT])?.into_iter();
    Ok(units.find(|unit| unit.exists() && !unit.is_masked()))
}
