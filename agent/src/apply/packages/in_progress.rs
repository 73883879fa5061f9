//! The record of a package installation that has begun and not finished.
//!
//! An interrupted installation may leave programs that exist but are only half set up. With the record, the next
//! `bootstrap` finishes the installation or abandons it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::plan::Plan;
use serde::{Deserialize, Serialize};

use super::etcd_start_blocker;
use super::manager::write_file;
use crate::apply::join_state::LocalJoinState;
use crate::host::{files, versioned_json};

const PATH: &str = "/var/lib/joinwright/packages.json";
const FORMAT: u32 = 1;

/// Describes `abandon_unfinished_installation` in the list of changes.
pub const ABANDON_INSTALLATION_DESCRIPTION: &str =
    "give up the installation of packages that an earlier run did not finish";

#[derive(Serialize, Deserialize)]
struct InstallationRecord {
    format: u32,
    programs: BTreeSet<String>,
}

/// Returns the programs whose installation was interrupted, or `None` if no installation is in progress.
pub fn read_programs() -> Result<Option<BTreeSet<String>>> {
    let record = versioned_json::read::<InstallationRecord>(PATH, FORMAT)?;
    Ok(record.map(|record| record.programs))
}

/// Records that the installation of `programs` is about to begin.
pub fn save(programs: BTreeSet<String>) -> Result<()> {
    let record = InstallationRecord {
        format: FORMAT,
        programs,
    };
    write_file(PATH, serde_json::to_vec_pretty(&record)?)
}

/// Deletes the record.
pub fn clear() -> Result<()> {
    durable::remove(Path::new(PATH))
}

/// Whether an installation has begun and not finished.
///
/// If so and `Installation::plan` returns `None`, nothing will finish the installation, so call
/// `abandon_unfinished_installation`.
pub fn has_unfinished_installation() -> Result<bool> {
    files::exists(PATH)
}

/// Cleans up after an installation that will not be finished.
///
/// It removes the drop-in that kept a new etcd package from starting. If that drop-in was there and the host has not
/// joined, it also disables etcd.service.
pub fn abandon_unfinished_installation(plan: &Plan) -> Result<()> {
    let should_disable_etcd = etcd_start_blocker::exists()? && !LocalJoinState::read(plan)?.has_joined();
    etcd_start_blocker::remove(should_disable_etcd)?;
    clear()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_format_1_can_be_read() {
        let json = include_bytes!("../../../tests/stored/packages-1.json");
        let record: InstallationRecord = versioned_json::parse(json, FORMAT).unwrap();
        assert!(record.programs.contains("etcd"));
    }
}
