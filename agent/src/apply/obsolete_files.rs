//! Plans the removal of files that have left the bundle, and of private keys that the host's roles do not need.

use std::path::Path;

use anyhow::Result;
use joinwright_common::files::read_if_present;
use joinwright_common::sha256_hex;
use joinwright_model::bundle::{FileKind, ManifestEntry};
use joinwright_model::paths::{
    ADDONS, AGENT_CERT, AGENT_KEY, BOOTSTRAP_TOKEN, KUBEADM_PATCHES, POOL_CA_CERT, POOL_CA_KEY, PROXY_DROP_IN,
    PROXY_ENV, REGISTRY_MIRRORS,
};
use joinwright_model::plan::TlsFiles;

use super::change::Change;
use super::change_set::ChangeSet;
use super::firewall::node_ports;
use super::timers;
use crate::bundle::Bundle;
use crate::facts::Facts;
use crate::facts::unneeded_keys::RemovalSafety;
use crate::host::file_state::FileState;

/// Files and folders that a joined node does not need in order to keep running.
const NON_ESSENTIAL_PATHS: [&str; 8] = [
    ADDONS,
    POOL_CA_CERT,
    POOL_CA_KEY,
    BOOTSTRAP_TOKEN,
    KUBEADM_PATCHES,
    REGISTRY_MIRRORS,
    PROXY_ENV,
    PROXY_DROP_IN,
];

/// Whether a joined node keeps running without this file.
pub fn is_non_essential(path: &str) -> bool {
    let is_listed = NON_ESSENTIAL_PATHS
        .iter()
        .any(|listed| Path::new(path).starts_with(listed));
    is_listed || timers::is_timer_file(path) || node_ports::is_filter_file(path)
}

/// Plans to remove the files of the previous bundle, `installed`, that `bundle` does not use.
///
/// A file that someone has edited is kept, with a note for the user. With `keep_files_in_use`, any file that the node
/// may be using is kept too.
pub fn plan_removing_obsolete_files(
    bundle: &Bundle,
    installed: &Bundle,
    keep_files_in_use: bool,
    change_set: &mut ChangeSet,
) -> Result<()> {
    for file in &installed.manifest.files {
        if is_used_by(bundle, file) {
            continue;
        }
        let path = file.path.as_str();
        let Some(content) = read_if_present(Path::new(path))? else {
            continue;
        };

        if sha256_hex(&content) != file.sha256 {
            change_set.notes.push(format!(
                "{path} is no longer in the bundle. It is kept, because someone has changed it."
            ));
        } else if keep_files_in_use && !is_non_essential(path) {
            change_set.notes.push(format!(
                "{path} is no longer in the bundle. It is kept, because the node may be using it."
            ));
        } else {
            change_set.plan_file(path, file.kind, FileState::Absent)?;
        }
    }
    Ok(())
}

/// Whether the bundle contains the file or refers to it. A bundle may name an external etcd's credentials by path,
/// without containing them.
fn is_used_by(bundle: &Bundle, file: &ManifestEntry) -> bool {
    if bundle.manifest.file(file.path.as_str()).is_some() {
        return true;
    }
    // A pool's node keeps its agent's certificate and key at the same paths as a listed node.
    if bundle.manifest.plan.own_pool.is_some() && [AGENT_CERT, AGENT_KEY].contains(&file.path.as_str()) {
        return true;
    }
    let TlsFiles { ca, cert, key } = &bundle.manifest.plan.etcd.client;
    [ca, cert, key].iter().any(|path| path.as_ref() == Some(&file.path))
}

/// Plans to delete the private keys that the host's roles do not need, where that is safe.
pub fn plan_removing_unneeded_keys(facts: &Facts, change_set: &mut ChangeSet) -> Result<()> {
    for key in facts.unneeded_keys()? {
        if key.removal_safety != RemovalSafety::Safe {
            continue;
        }

        // If the key has also left the bundle, it has a change or a note already. Replace that.
        change_set
            .changes
            .retain(|change| !matches!(change, Change::File { path, .. } if *path == key.path));
        let note_prefix = format!("{} ", key.path);
        change_set.notes.retain(|note| !note.starts_with(&note_prefix));

        change_set.plan_file(&key.path, FileKind::Key, FileState::Absent)?;
    }
    Ok(())
}
