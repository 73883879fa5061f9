//! Plans the nftables table that keeps the NodePorts as closed as the firewall's input rules say.

use anyhow::Result;
use joinwright_model::bundle::FileKind;

use crate::apply::change::{Change, UnitAction};
use crate::apply::change_set::ChangeSet;
use crate::facts::{FactResult, Facts};
use crate::firewall::node_port_filter::{self, ENABLE_LINK, RULES_FILE, UNIT, UNIT_FILE};
use crate::host::file_state::FileState;
use crate::host::{exec, systemd};

/// Whether this is one of the table's files. A node keeps running without them.
pub fn is_filter_file(path: &str) -> bool {
    [RULES_FILE, UNIT_FILE, ENABLE_LINK].contains(&path)
}

/// Plans to install, update or remove the table. Only `force` adds it to a joined node, where it may cut clients off.
///
/// `is_resumed` means that an interrupted apply may have written the files already.
pub fn plan(facts: &Facts, force: bool, is_resumed: bool, change_set: &mut ChangeSet) -> FactResult<()> {
    let filter = facts.node_port_filter()?;
    let Some(rules) = &filter.wanted else {
        return Ok(plan_removal(change_set)?);
    };

    if facts.expected.has_joined() && filter.installed.is_none() && !force {
        if filter.is_bypassed_without_table {
            change_set.notes.push(
                "The NodePorts are open to everyone, although the firewall looks closed. List the clients that need one \
                 in `firewall.extraPorts`, and then run `apply --force` to cut the others off."
                    .to_owned(),
            );
        }
        return Ok(());
    }
    if exec::find_executable("nft").is_none() || !systemd::is_running() {
        let note = "The NodePorts may be open to everyone, because limiting them needs nft and systemd.";
        change_set.notes.push(note.to_owned());
        return Ok(());
    }

    change_set.plan_file(RULES_FILE, FileKind::Config, FileState::world_readable(rules.clone()))?;
    change_set.plan_file(
        UNIT_FILE,
        FileKind::Config,
        FileState::world_readable(node_port_filter::unit_file()),
    )?;
    change_set.plan_file(
        ENABLE_LINK,
        FileKind::Config,
        FileState::Link {
            target: UNIT_FILE.into(),
        },
    )?;
    if change_set.planned_state(RULES_FILE).is_some() || !filter.is_loaded || is_resumed {
        push_action(UnitAction::ReloadOrRestart, change_set);
    }
    Ok(())
}

/// Plans to remove the table and its files, if the host has them.
fn plan_removal(change_set: &mut ChangeSet) -> Result<()> {
    for path in [ENABLE_LINK, RULES_FILE, UNIT_FILE] {
        change_set.plan_file(path, FileKind::Config, FileState::Absent)?;
    }
    plan_unit_action(change_set)
}

/// Plans to load or delete the table, if a change to its rules is planned.
pub fn plan_unit_action(change_set: &mut ChangeSet) -> Result<()> {
    match change_set.planned_state(RULES_FILE) {
        Some(FileState::Absent) if !is_unit_active()? => {}
        Some(FileState::Absent) => push_action(UnitAction::Stop, change_set),
        Some(_) => push_action(UnitAction::ReloadOrRestart, change_set),
        None => {}
    }
    Ok(())
}

fn is_unit_active() -> Result<bool> {
    Ok(systemd::is_running() && systemd::show_units(&[UNIT])?.iter().any(systemd::Unit::is_active))
}

fn push_action(action: UnitAction, change_set: &mut ChangeSet) {
    change_set.changes.push(Change::Unit { name: UNIT, action });
}
