//! Groups the changed files of the output folder by the node that they belong to.

use std::collections::BTreeMap;

use joinwright_model::bundle::{FILES_DIR, MANIFEST_FILE};
use joinwright_model::names::NodeName;

use crate::output::file_change::FileChange;
use crate::output::layout::{ARCHIVES_FOLDER, CLOUD_INIT_FOLDER, NODES_FOLDER, PUBLISH_FOLDER};
use crate::output::update::OutputUpdate;

/// All the files that a render changes.
#[derive(Default)]
pub struct ChangedFiles<'a> {
    pub by_node: BTreeMap<NodeName, NodeFiles<'a>>,
    /// The paths of the files that belong to no single node, such as the inventory.
    pub shared: Vec<String>,
}

/// The files of one node that a render changes.
#[derive(Default)]
pub struct NodeFiles<'a> {
    /// node.json, which describes the node and lists its files.
    pub manifest: Option<&'a FileChange>,
    /// The files for the host, by their paths there.
    pub bundle_files: BTreeMap<String, &'a FileChange>,
    /// The node's files and node.json, packed as NAME.tar.gz.
    pub archive: Option<&'a FileChange>,
    /// The files for cloud-init, such as user-data.
    pub seed: Vec<&'a FileChange>,
    /// Whether the copy of the archive that hosts download from `cloudInit.bundleUrl` changes.
    pub is_published_archive_changed: bool,
}

impl<'a> ChangedFiles<'a> {
    /// Groups the files that `update` changes.
    pub fn group_by_node(update: &'a OutputUpdate) -> Self {
        let mut grouped = Self::default();
        for change in update.changes() {
            let path = change.relative_path(update.folder()).display().to_string();
            if grouped.add_to_node(&path, change).is_none() {
                grouped.shared.push(path);
            }
        }
        grouped
    }

    /// Adds the change to the node that `path` belongs to. Returns `None` if the file belongs to no node.
    fn add_to_node(&mut self, path: &str, change: &'a FileChange) -> Option<()> {
        let parts: Vec<&str> = path.splitn(4, '/').collect();
        match parts[..] {
            [NODES_FOLDER, node, MANIFEST_FILE] => self.files_of(node)?.manifest = Some(change),
            [NODES_FOLDER, node, FILES_DIR, host_path] => {
                self.files_of(node)?
                    .bundle_files
                    .insert(format!("/{host_path}"), change);
            }
            [ARCHIVES_FOLDER, name] => self.files_of(name.strip_suffix(".tar.gz")?)?.archive = Some(change),
            [CLOUD_INIT_FOLDER, node, _] => self.files_of(node)?.seed.push(change),
            [PUBLISH_FOLDER, node, _] => self.files_of(node)?.is_published_archive_changed = true,
            _ => return None,
        }
        Some(())
    }

    fn files_of(&mut self, node: &str) -> Option<&mut NodeFiles<'a>> {
        Some(self.by_node.entry(node.parse().ok()?).or_default())
    }
}
