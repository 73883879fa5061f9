//! etcd data on this host outside the planned data directory.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use super::testimony::USUAL;
use crate::etcd::data_report::Holding;
use crate::etcd::local::Folders;
use crate::facts::{Fact, Facts};

/// The data directories of this cluster's bundles that were applied here before.
pub fn earlier_data_dirs(facts: &Facts) -> BTreeSet<String> {
    facts
        .expected
        .plan()
        .map(|plan| crate::state::history::earlier_data_dirs(&plan.kubernetes.ca_hash))
        .unwrap_or_default()
}

/// This cluster's data in a folder that the plan no longer names.
pub fn misplaced(facts: &Facts) -> Fact<Option<Holding>> {
    let own = facts.etcd_data()?;
    let Some(plan) = facts.expected.plan() else {
        return Ok(None);
    };
    let configured = facts
        .etcd_settings()
        .ok()
        .and_then(|local| Some(local.as_ref()?.folders()?.data));
    let mut named = earlier_data_dirs(facts);
    // Before a join, the unit may be the one that etcd's package brought.
    named.extend(configured.filter(|_| facts.expected.has_joined()));
    let others = named.iter().map(String::as_str).chain(USUAL);
    for folder in others.filter(|folder| !is_same_folder(folder, &own.folders.data)) {
        // A folder that cannot be read is no evidence either way.
        let Ok(Some(stored)) = Folders::within(folder).stored() else {
            continue;
        };
        let roster = facts.roster().ok().filter(|roster| roster.has_quorum());
        let is_ours = match (own.stored, roster) {
            (Some(in_use), _) => in_use == stored,
            (None, Some(roster)) => roster.cluster == Some(stored.cluster) && roster.seat(stored.member).is_some(),
            (None, None) => plan.etcd.founding_id == Some(stored.cluster.to_string()) || named.contains(folder),
        };
        if is_ours {
            return Ok(Some(Holding {
                folder: folder.to_owned(),
                stored,
            }));
        }
    }
    Ok(None)
}

/// As through a link, or a bind mount.
fn is_same_folder(one: &str, other: &str) -> bool {
    let inode = |folder| {
        std::fs::metadata(format!("{folder}/member"))
            .ok()
            .map(|it| (it.dev(), it.ino()))
    };
    inode(one) == inode(other)
}
