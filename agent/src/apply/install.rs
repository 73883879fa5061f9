//! Plans the changes that install a bundle's files, and that prepare etcd's user and data directory.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use joinwright_common::files::{none_if_missing, parent_folder, read_if_present};
use joinwright_model::bundle::{FileKind, FileMode, ManifestEntry, Owner};
use joinwright_model::hosts::{find_block, replace_or_append_block};
use joinwright_model::names::Role;
use joinwright_model::paths::{ADDONS, CALICO_CNI, ETCD_CONF, ETCD_PKI, ETCD_UNIT, KUBEADM_PATCHES};

use super::change::Change;
use super::change_set::ChangeSet;
use super::join_state::LocalJoinState;
use super::options::ApplyOptions;
use super::{certificates, obsolete_files};
use crate::bundle::{Bundle, INSTALLED_MANIFEST};
use crate::host::file_state::{FileAccess, FileState, Ownership};
use crate::host::files;

/// Plans to install the files of `bundle`, and to remove those that only the previous bundle, `installed`, has.
///
/// Returns the reasons for `apply` to refuse the bundle, which `--force` overrides.
pub fn plan(
    bundle: &Bundle,
    installed: Option<&Bundle>,
    join_state: &LocalJoinState,
    options: ApplyOptions,
    change_set: &mut ChangeSet,
) -> Result<Vec<String>> {
    let roles = &bundle.manifest.plan.node.roles;
    if roles.has(Role::Etcd) {
        plan_etcd_user_and_data_dir(bundle, change_set)?;
    }
    // The folder is created even if it stays empty, so that the same kubeadm command with --patches works on every
    // node.
    if roles.runs_kubelet() {
        change_set.plan_missing_folders(Path::new(KUBEADM_PATCHES));
    }

    let replaced_ca_files = plan_bundle_files(bundle, installed, join_state, change_set)?;
    if let Some(installed) = installed {
        let keep_files_in_use = join_state.has_joined() && !options.force;
        obsolete_files::plan_removing_obsolete_files(bundle, installed, keep_files_in_use, change_set)?;
    }
    let leaves_restarts = !options.is_part_of_converge;
    if leaves_restarts && join_state.holds_etcd_data && change_set.changes.iter().any(needs_etcd_restart) {
        let note =
            "etcd keeps its old settings until it restarts. `joinwright-agent converge` restarts one member at a time.";
        change_set.notes.push(note.to_owned());
    }
    if leaves_restarts && join_state.has_joined() {
        note_changed_user_files(change_set);
    }
    change_set.plan_file(
        INSTALLED_MANIFEST,
        FileKind::Config,
        FileState::world_readable(bundle.manifest_json.to_vec()),
    )?;

    let mut refusals = Vec::new();
    if !replaced_ca_files.is_empty() {
        refusals.push(format!(
            "this host has joined, and the bundle has different keys for {}",
            replaced_ca_files.join(", ")
        ));
    }
    Ok(refusals)
}

/// Plans the user that etcd runs as, and its data directory. If the directory has data and the wrong owner or mode, it
/// is left alone, and the user gets a note.
fn plan_etcd_user_and_data_dir(bundle: &Bundle, change_set: &mut ChangeSet) -> Result<()> {
    let wanted_access = FileAccess::new(FileMode::PRIVATE_FOLDER, Owner::Etcd);
    // An owner stays `Named` if it has no uid and gid on this host yet.
    let is_user_missing = matches!(wanted_access.owner, Ownership::Named(_));
    if is_user_missing {
        change_set.changes.push(Change::AddEtcdUser);
    }

    let Some(data_dir) = &bundle.manifest.plan.etcd.data_dir else {
        return Ok(());
    };
    let path = data_dir.to_string();
    let metadata = none_if_missing(Path::new(&path).metadata()).with_context(|| format!("cannot read {path}"))?;
    let current_access = metadata.as_ref().map(FileAccess::from_metadata);
    if current_access == Some(wanted_access) {
        return Ok(());
    }

    let is_empty = files::list_names(&path)?.iter().all(|name| name == "lost+found");
    if is_empty {
        change_set.plan_missing_folders(parent_folder(Path::new(&path)));
        change_set.changes.push(Change::Folder {
            path,
            old: current_access,
            new: wanted_access,
        });
    } else {
        change_set.notes.push(format!(
            "{path} holds data, and is left as it is. It should belong to the user etcd, with mode 0700."
        ));
    }
    Ok(())
}

/// Plans each file of the bundle. If the host has joined, returns the paths of the CA files that would get another key.
fn plan_bundle_files<'a>(
    bundle: &'a Bundle,
    installed: Option<&Bundle>,
    join_state: &LocalJoinState,
    change_set: &mut ChangeSet,
) -> Result<Vec<&'a str>> {
    let mut replaced_ca_files = Vec::new();
    for file in &bundle.manifest.files {
        let path = file.path.as_str();
        let bundle_content = bundle
            .file_content(path)
            .with_context(|| format!("the bundle was opened without the content of {path}"))?;
        if file.kind == FileKind::Block {
            plan_marked_block(path, bundle_content, change_set)?;
            continue;
        }

        let mut content = bundle_content.to_vec();
        if let Some(host_content) = read_if_present(Path::new(path))?
            && host_content != bundle_content
        {
            // Calico writes its own version of this file once it runs.
            if path == CALICO_CNI && join_state.has_kubelet_joined() {
                continue;
            }
            if certificates::is_newer_on_host(bundle, file, &host_content) {
                note_newer_file(file, change_set);
                content = host_content;
            } else if file.kind == FileKind::Authority
                && join_state.has_joined()
                && !certificates::have_same_public_key(&host_content, bundle_content)
            {
                replaced_ca_files.push(path);
            }
        }

        let access = FileAccess::new(file.mode, file.owner);
        change_set.plan_file(
            path,
            kind_for_diff(file, installed),
            FileState::File { content, access },
        )?;
    }
    Ok(replaced_ca_files)
}

/// A diff shows the old content too. So one of the user's files counts as secret if it replaces a secret of theirs, or
/// a private file that was on the host before.
fn kind_for_diff(file: &ManifestEntry, installed: Option<&Bundle>) -> FileKind {
    if file.kind != FileKind::Custom {
        return file.kind;
    }
    let path = file.path.as_str();
    let replaces_secret = match installed.and_then(|installed| installed.manifest.file(path)) {
        Some(old) => old.kind == FileKind::CustomSecret,
        None => Path::new(path)
            .metadata()
            .is_ok_and(|metadata| FileAccess::from_metadata(&metadata).mode.is_private()),
    };
    if replaces_secret {
        FileKind::CustomSecret
    } else {
        file.kind
    }
}

/// Tells the user of each of their own files that changes, since a running program may have read the old one.
fn note_changed_user_files(change_set: &mut ChangeSet) {
    for change in &change_set.changes {
        if let Change::File {
            path,
            kind: FileKind::Custom | FileKind::CustomSecret,
            old,
            new,
        } = change
            && old.content().zip(new.content()).is_some_and(|(old, new)| old != new)
            && !path.starts_with(ADDONS)
        {
            change_set.notes.push(format!(
                "A running program, such as the API server, keeps the old {path} until it restarts."
            ));
        }
    }
}

/// Tells the user that the host's version of a file is kept. A key gets no note, because its certificate has one.
fn note_newer_file(file: &ManifestEntry, change_set: &mut ChangeSet) {
    if file.kind != FileKind::Key {
        let note = format!("{} is newer than the bundle's, and is kept.", file.path);
        change_set.notes.push(note);
    }
}

/// Plans to update joinwright's marked block of lines in a shared file, such as /etc/hosts. The other lines are kept.
fn plan_marked_block(path: &str, bundle_content: &[u8], change_set: &mut ChangeSet) -> Result<()> {
    let block = find_block(bundle_content)?.with_context(|| format!("the bundle's {path} has no joinwright block"))?;
    let real_path = files::resolve_symlink(path);
    let host_file = FileState::read(&real_path)?;

    let content = match host_file.content() {
        Some(host_content) => replace_or_append_block(host_content, &bundle_content[block])
            .map_err(|error| anyhow!("cannot edit {real_path}: {error} Nothing was changed."))?,
        None => bundle_content.to_vec(),
    };
    change_set.plan_file(&real_path, FileKind::Block, host_file.with_content(content))
}

/// Whether the change is to a file that etcd only reads when it starts.
fn needs_etcd_restart(change: &Change) -> bool {
    let Change::File { path, .. } = change else {
        return false;
    };
    path == ETCD_CONF || path == ETCD_UNIT || *path == format!("{ETCD_PKI}/ca.crt")
}
