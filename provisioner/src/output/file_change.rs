//! Describes a change to one file of the output folder, and formats it as a diff.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use joinwright_common::diff;
use joinwright_model::bundle::{FileKind, FileMode, MANIFEST_FILE, Manifest};

/// A file that a render creates, replaces or removes.
pub struct FileChange {
    pub path: PathBuf,
    /// The kind of file. A diff hides the content of the kinds that hold secrets.
    pub kind: FileKind,
    pub mode: FileMode,
    /// The content on disk. `None` if the file does not exist yet.
    pub old: Option<Vec<u8>>,
    /// The content to write, or `None` to remove the file. It equals `old` if only the permissions are wrong.
    pub new: Option<Vec<u8>>,
}

impl FileChange {
    /// The file's path within the output folder.
    pub fn relative_path(&self, output_folder: &Path) -> &Path {
        self.path.strip_prefix(output_folder).unwrap_or(&self.path)
    }

    /// The old content as text. It is empty if the file does not exist yet.
    pub fn old_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.old.as_deref().unwrap_or_default())
    }

    /// The new content as text. It is empty if the file is removed.
    pub fn new_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.new.as_deref().unwrap_or_default())
    }

    /// Formats the change as a unified diff, with secrets hidden.
    pub fn diff(&self, output_folder: &Path) -> String {
        let label = self.relative_path(output_folder).display().to_string();
        if self.old == self.new {
            return format!("{label}: its mode goes back to {}\n", self.mode);
        }
        // One of the user's own files may have that name too.
        if !self.path.ends_with(MANIFEST_FILE) || self.kind != FileKind::Config {
            return diff::unified(&label, self.kind, self.old.as_deref(), self.new.as_deref());
        }

        // For node.json, show only `plan`, the node's settings. The rest is mainly the files' checksums, which would
        // repeat what the other diffs say.
        let old_plan = self.old.as_deref().and_then(extract_plan);
        let new_plan = self.new.as_deref().and_then(extract_plan);
        if old_plan == new_plan {
            return String::new();
        }
        diff::unified(&label, self.kind, old_plan.as_deref(), new_plan.as_deref())
    }
}

/// The `plan` of a node.json, as indented JSON. `None` if the file is damaged.
fn extract_plan(manifest_json: &[u8]) -> Option<Vec<u8>> {
    let manifest = Manifest::parse(manifest_json).ok()?;
    let mut plan_json = serde_json::to_vec_pretty(&manifest.plan).ok()?;
    plan_json.push(b'\n');
    Some(plan_json)
}
