//! Plans to set the host name to the node's name, and to stop cloud-init from changing it back.

use joinwright_model::bundle::FileKind;

use crate::apply::change::Change;
use crate::apply::change_set::ChangeSet;
use crate::facts::{FactResult, Facts};
use crate::host::file_state::FileState;

/// The drop-in that stops cloud-init from setting the host name. Its name sorts after the files that images and
/// installers leave in that folder, so that it overrides them.
const CLOUD_INIT_DROP_IN: &str = "/etc/cloud/cloud.cfg.d/zz-joinwright.cfg";

/// Plans to set the running kernel's host name, and to write cloud-init's drop-in.
///
/// /etc/hostname is not planned here, because it is one of the bundle's files.
pub fn plan(facts: &Facts, change_set: &mut ChangeSet) -> FactResult<()> {
    let current_name = &facts.host_name()?.live;
    if *current_name != facts.expected.name {
        change_set.changes.push(Change::HostName {
            old: current_name.clone(),
            new: facts.expected.name.clone(),
        });
    }

    if let Some(cloud_init) = facts.cloud_init()?
        && !cloud_init.preserves_hostname
    {
        let drop_in = FileState::world_readable("# Written by joinwright.\npreserve_hostname: true\n");
        change_set.plan_file(CLOUD_INIT_DROP_IN, FileKind::Config, drop_in)?;
    }
    Ok(())
}
