//! Works out which settings of the cluster file a render changes, and on which nodes, for `render --diff`.
//!
//! The previous cluster file is not stored, so its settings are read back from the previous bundles: each node's
//! rendered files, and its node.json. A setting is named only if nothing else can have caused the difference. For every
//! other difference, the summary lists the changed file.
//!
//! node.json is the bundle's manifest, and holds the node's settings, its *plan*. Beside the bundle, a node has an
//! *archive*, which is the bundle as a .tar.gz, and may have a *seed*, which is its files for cloud-init.

/// Finds the settings that caused the differences in a bundle's files.
mod bundle_files;
/// The summary of all nodes, and its text.
mod change_summary;
/// Finds the settings that caused the differences in kubeadm's configs.
mod kubeadm_files;
/// The changed settings and files of one node.
mod node_changes;
/// Groups the changed files by node.
mod node_files;
/// Finds the settings that caused the differences in node.json.
mod plan;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::sha256_hex;
use joinwright_model::bundle::{MANIFEST_FILE, Manifest};
use joinwright_model::immutable;
use joinwright_model::names::NodeName;
use joinwright_model::plan::Plan;

use super::file_change::FileChange;
use super::layout::{ARCHIVES_FOLDER, CLOUD_INIT_FOLDER, PUBLISH_FOLDER};
use super::update::OutputUpdate;
use crate::config::Cluster;
use crate::render::manifest_digest;
use crate::render::templates::Templates;
use crate::state::lock::LockFile;
pub use change_summary::ChangeSummary;
use node_changes::NodeChanges;
use node_files::{ChangedFiles, NodeFiles};

/// Summarises `update`. `previous_lock` is the lock file, `cluster.lock`, as the previous render left it.
pub fn summarise(update: &OutputUpdate, cluster: &Cluster, previous_lock: Option<&LockFile>) -> Result<ChangeSummary> {
    let templates = Templates::new()?;
    let mut summary = ChangeSummary::new(cluster.nodes_and_pool_templates().count());
    summary.added_nodes = find_added_nodes(update, cluster, previous_lock);
    summary.removed_nodes = find_removed_nodes(update, cluster, previous_lock);
    let node_list_changed = !summary.added_nodes.is_empty() || !summary.removed_nodes.is_empty();

    let changed_files = ChangedFiles::group_by_node(update);
    let mut changes_by_node = BTreeMap::new();
    for (node, files) in changed_files.by_node {
        if summary.added_nodes.contains(&node) || summary.removed_nodes.contains(&node) {
            continue;
        }
        let mut changes = NodeChanges::default();
        if let Some(manifest) = files.manifest {
            let new = Manifest::parse(manifest.new.as_deref().unwrap_or_default())?;
            if let Some(old) = parse_old_manifest(manifest, &node, previous_lock) {
                compare_bundles(&old, &new, &files, &templates, node_list_changed, &mut changes);
            } else {
                compare_with_lock(&new.plan, previous_lock, &mut changes);
                summary.uncompared_nodes.insert(node.clone());
            }
        } else {
            // The bundle is the same, so these files were changed by hand, or by a setting that no bundle holds.
            changes.other_files.extend(files.bundle_files.keys().cloned());
            list_changed_archives_and_seed(&files, &mut changes);
        }
        changes_by_node.insert(node, changes);
    }

    copy_shared_kubeadm_changes(&mut changes_by_node);
    summary.add_node_changes(changes_by_node);
    for path in changed_files.shared {
        summary.add_shared_file(path);
    }
    Ok(summary)
}

/// The nodes that neither the lock file nor the output folder has yet.
fn find_added_nodes(update: &OutputUpdate, cluster: &Cluster, previous_lock: Option<&LockFile>) -> BTreeSet<NodeName> {
    let mut added = BTreeSet::new();
    for node in cluster.nodes_and_pool_templates() {
        let name = &node.identity.name;
        let is_in_lock = previous_lock.is_some_and(|lock| lock.nodes.contains_key(name));
        if !is_in_lock && !update.bundle_folder(name).join(MANIFEST_FILE).exists() {
            added.insert(name.clone());
        }
    }
    added
}

/// The nodes that are no longer in the cluster file, but are still in the lock file or the output folder.
fn find_removed_nodes(
    update: &OutputUpdate,
    cluster: &Cluster,
    previous_lock: Option<&LockFile>,
) -> BTreeSet<NodeName> {
    let mut removed: BTreeSet<_> = update.removed_nodes.iter().cloned().collect();
    if let Some(lock) = previous_lock {
        removed.extend(lock.nodes.keys().filter(|name| !cluster.has_bundle(name)).cloned());
    }
    removed
}

/// Parses the node.json that is on disk. Returns `None` if it is missing or damaged, or was edited by hand.
fn parse_old_manifest(change: &FileChange, node: &NodeName, previous_lock: Option<&LockFile>) -> Option<Manifest> {
    let old = Manifest::parse(change.old.as_ref()?).ok()?;
    if old.plan.node.name != *node {
        return None;
    }
    // An edit by hand shows as a digest that differs from the lock file's. That test works only for the bundle's latest
    // version (its generation), and not for a bundle that was rendered with `--no-secrets`.
    if let Some(record) = previous_lock.and_then(|lock| lock.nodes.get(node))
        && record.generation == old.generation
        && !old.placeholders
        && record.digest != manifest_digest(&old).ok()?
    {
        return None;
    }
    Some(old)
}

/// Finds the changes of a node whose previous bundle is in the output folder.
fn compare_bundles(
    old: &Manifest,
    new: &Manifest,
    files: &NodeFiles<'_>,
    templates: &Templates,
    node_list_changed: bool,
    changes: &mut NodeChanges,
) {
    bundle_files::explain_differences(old, new, &files.bundle_files, templates, changes);
    plan::explain_differences(&old.plan, &new.plan, node_list_changed, changes);
    if changes.is_empty() {
        // node.json differs in something else, such as its generation or its permissions.
        changes.add_unexplained_file(MANIFEST_FILE);
    }

    // The archives are copies of the bundle, so their changes are not listed. The cloud-init seed is listed only if it
    // differs in more than the archive.
    if !files
        .seed
        .iter()
        .all(|file| differs_only_in_archive(file, files.archive))
    {
        changes.add_unexplained_file(&format!("{CLOUD_INIT_FOLDER}/NAME"));
    }
}

/// Whether a file of a seed differs only in the archive that it embeds, or in that archive's checksum.
fn differs_only_in_archive(seed_file: &FileChange, archive: Option<&FileChange>) -> bool {
    let Some(FileChange {
        old: Some(old_archive),
        new: Some(new_archive),
        ..
    }) = archive
    else {
        return false;
    };
    let with_new_archive = seed_file
        .old_text()
        .replace(
            &BASE64_STANDARD.encode(old_archive),
            &BASE64_STANDARD.encode(new_archive),
        )
        .replace(&sha256_hex(old_archive), &sha256_hex(new_archive));
    with_new_archive == seed_file.new_text()
}

/// Lists the archive, the seed, and the archive's copy for `cloudInit.bundleUrl`, if they change.
fn list_changed_archives_and_seed(files: &NodeFiles<'_>, changes: &mut NodeChanges) {
    if files.archive.is_some() {
        changes.add_unexplained_file(&format!("{ARCHIVES_FOLDER}/NAME.tar.gz"));
    }
    if !files.seed.is_empty() {
        changes.add_unexplained_file(&format!("{CLOUD_INIT_FOLDER}/NAME"));
    }
    if files.is_published_archive_changed {
        changes.add_unexplained_file(&format!("{PUBLISH_FOLDER}/NAME"));
    }
}

/// Finds the changes of a node that has no previous bundle. The lock file reveals only changes to immutable settings,
/// which a joined node cannot change.
fn compare_with_lock(new_plan: &Plan, previous_lock: Option<&LockFile>, changes: &mut NodeChanges) {
    let Some(old_values) = previous_lock.and_then(|lock| lock.immutable_settings_of(&new_plan.node.name)) else {
        return;
    };
    let mut new_values = new_plan.immutable_values();
    // These two are skipped, because another key can also set each of them, so the wrong key might be named.
    new_values.remove(immutable::CLUSTER_DOMAIN);
    new_values.remove(immutable::STACKED_ETCD_WAL_DIR);
    if old_values.get(immutable::ROLES) != new_values.get(immutable::ROLES) {
        // Report only the change of roles. The lock file has no old values for the settings that come with a new role.
        new_values.retain(|key, _| key == immutable::ROLES);
    }

    for (key, new_value) in &new_values {
        if let Some(old_value) = old_values.get(key)
            && old_value != new_value
        {
            changes.add_setting_with_values(key, old_value, new_value);
        }
    }
}

/// Copies the changed kubelet, kube-proxy and `skipPhases` settings from the control planes to the other nodes.
///
/// Only a control plane's bundle has all of these settings; the other bundles have a digest of them. If two nodes have
/// the same old digest and the same new digest, the same settings changed on both.
fn copy_shared_kubeadm_changes(changes_by_node: &mut BTreeMap<NodeName, NodeChanges>) {
    let mut keys_by_digest_change: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
    for changes in changes_by_node.values() {
        if let Some(digests) = &changes.kubeadm_digest_change {
            let keys = changes
                .settings
                .keys()
                .filter(|key| kubeadm_files::is_shared_by_all_nodes(key));
            keys_by_digest_change
                .entry(digests.clone())
                .or_default()
                .extend(keys.cloned());
        }
    }

    for changes in changes_by_node.values_mut() {
        let Some(digests) = &changes.kubeadm_digest_change else {
            continue;
        };
        let keys = &keys_by_digest_change[digests];
        if keys.is_empty() {
            changes.add_setting("kubeadm");
        }
        for key in keys {
            changes.add_setting(key);
        }
    }
}
