//! Works out which settings of the cluster file a render changes, and on which nodes, for `render --diff`.
//!
//! The previous cluster file is not stored, so its settings are read back from the previous bundles. A setting is named
//! only if nothing else can have caused the difference. Every other difference is listed by the file that has it.

/// Traces the differences in a bundle's files.
mod bundle_files;
/// The summary of all nodes, and its text.
mod change_summary;
/// Traces the differences in kubeadm's configs.
mod kubeadm_files;
/// What has been found for one node.
mod node_changes;
/// Sorts the changed files by node.
mod node_files;
/// Traces the differences in node.json.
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
use super::layout::{ARCHIVES_FOLDER, PUBLISH_FOLDER, SEEDS_FOLDER};
use super::update::OutputUpdate;
use crate::config::Cluster;
use crate::render::manifest_digest;
use crate::render::templates::Templates;
use crate::state::lock::Lock;
pub use change_summary::ChangeSummary;
use node_changes::NodeChanges;
use node_files::{ChangedFiles, NodeFiles};

/// Summarises `update`. `previous_lock` is the lock file from before this render.
pub fn summarise(update: &OutputUpdate, cluster: &Cluster, previous_lock: Option<&Lock>) -> Result<ChangeSummary> {
    let templates = Templates::new()?;
    let mut summary = ChangeSummary::new(cluster.nodes.len());
    summary.added_nodes = find_added_nodes(update, cluster, previous_lock);
    summary.removed_nodes = find_removed_nodes(update, cluster, previous_lock);
    let node_list_changed = !summary.added_nodes.is_empty() || !summary.removed_nodes.is_empty();

    let changed_files = ChangedFiles::sort(update);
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
            list_artifacts(&files, &mut changes);
        }
        changes_by_node.insert(node, changes);
    }

    name_shared_kubeadm_settings(&mut changes_by_node);
    summary.add_node_changes(changes_by_node);
    for path in changed_files.shared {
        summary.add_shared_file(path);
    }
    Ok(summary)
}

/// The nodes that neither the lock file nor the output folder has yet.
fn find_added_nodes(update: &OutputUpdate, cluster: &Cluster, previous_lock: Option<&Lock>) -> BTreeSet<NodeName> {
    let mut added = BTreeSet::new();
    for node in &cluster.nodes {
        let name = &node.peer.name;
        let is_in_lock = previous_lock.is_some_and(|lock| lock.nodes.contains_key(name));
        if !is_in_lock && !update.bundle_folder(name).join(MANIFEST_FILE).exists() {
            added.insert(name.clone());
        }
    }
    added
}

/// The nodes that the lock file or the output folder has, and the cluster file does not.
fn find_removed_nodes(update: &OutputUpdate, cluster: &Cluster, previous_lock: Option<&Lock>) -> BTreeSet<NodeName> {
    let mut removed: BTreeSet<_> = update.removed_nodes.iter().cloned().collect();
    if let Some(lock) = previous_lock {
        removed.extend(lock.nodes.keys().filter(|name| cluster.node(name).is_none()).cloned());
    }
    removed
}

/// Parses the node.json that is on disk. Returns `None` if it is missing or damaged, or was edited by hand.
fn parse_old_manifest(change: &FileChange, node: &NodeName, previous_lock: Option<&Lock>) -> Option<Manifest> {
    let old = Manifest::parse(change.old.as_ref()?).ok()?;
    if old.plan.node.name != *node {
        return None;
    }
    // The lock file has the digest of the latest generation only, and none of a bundle with placeholders.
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
    bundle_files::trace(old, new, &files.bundle_files, templates, changes);
    plan::trace(&old.plan, &new.plan, node_list_changed, changes);
    if changes.is_empty() {
        // node.json differs in something else, such as its generation or its permissions.
        changes.add_file(MANIFEST_FILE);
    }

    // The archives are copies of the bundle, so they are expected to change with it. A seed holds more than that.
    if !files
        .seed
        .iter()
        .all(|file| differs_only_in_archive(file, files.archive))
    {
        changes.add_file(&format!("{SEEDS_FOLDER}/NAME"));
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

/// Lists the archives and the seed, if they change.
fn list_artifacts(files: &NodeFiles<'_>, changes: &mut NodeChanges) {
    if files.archive.is_some() {
        changes.add_file(&format!("{ARCHIVES_FOLDER}/NAME.tar.gz"));
    }
    if !files.seed.is_empty() {
        changes.add_file(&format!("{SEEDS_FOLDER}/NAME"));
    }
    if files.published_archive_changes {
        changes.add_file(&format!("{PUBLISH_FOLDER}/NAME"));
    }
}

/// Finds the changes of a node that has no previous bundle. The lock file shows only those to immutable settings.
fn compare_with_lock(new_plan: &Plan, previous_lock: Option<&Lock>, changes: &mut NodeChanges) {
    let Some(old_values) = previous_lock.and_then(|lock| lock.immutable_settings_of(&new_plan.node.name)) else {
        return;
    };
    let mut new_values = new_plan.immutable_values();
    // Each of these two values can also come from another key.
    new_values.remove(immutable::CLUSTER_DOMAIN);
    new_values.remove(immutable::STACKED_WAL_DIR);
    if old_values.get(immutable::ROLES) != new_values.get(immutable::ROLES) {
        // The lock file has no old values for the settings that only the new roles have.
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

/// Names the kubelet, kube-proxy and phase settings on the nodes whose bundles hold only a digest of them.
///
/// A control plane's bundle has the settings themselves. What changed there also changed on every node whose digest
/// has the same old and new value.
fn name_shared_kubeadm_settings(changes_by_node: &mut BTreeMap<NodeName, NodeChanges>) {
    let mut keys_by_digests: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
    for changes in changes_by_node.values() {
        if let Some(digests) = &changes.kubeadm_digests {
            let keys = changes
                .settings
                .keys()
                .filter(|key| kubeadm_files::is_shared_by_all_nodes(key));
            keys_by_digests
                .entry(digests.clone())
                .or_default()
                .extend(keys.cloned());
        }
    }

    for changes in changes_by_node.values_mut() {
        let Some(digests) = &changes.kubeadm_digests else {
            continue;
        };
        let keys = &keys_by_digests[digests];
        if keys.is_empty() {
            changes.add_setting("kubeadm");
        }
        for key in keys {
            changes.add_setting(key);
        }
    }
}
