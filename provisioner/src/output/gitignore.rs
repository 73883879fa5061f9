//! Writes the .gitignore files that keep the output, and the keys in it, out of git.

use std::path::Path;

use anyhow::Result;
use joinwright_common::durable::Batch;
use joinwright_common::files::{list_folder, read_if_present};
use joinwright_model::bundle::FileMode;

use super::file_change::FileChange;
use super::layout::{
    ARCHIVES_FOLDER, CLOUD_INIT_FILES, CLOUD_INIT_FOLDER, INVENTORY_FILE, NODES_FOLDER, PUBLISH_FOLDER,
};

const IGNORE_ALL: &str = "*\n";

/// Adds the missing ignore rules to `batch`.
///
/// If the output folder holds at most the nodes' folder and the inventory, one rule ignores all of it. Otherwise it may
/// hold the user's files, so each subfolder that `changes` touches gets rules that ignore only joinwright's files.
pub fn add_to_batch(output_folder: &Path, changes: &[FileChange], batch: &mut Batch) -> Result<()> {
    let gitignore = output_folder.join(".gitignore");
    if read_if_present(&gitignore)?.is_some_and(|rules| rules == IGNORE_ALL.as_bytes()) {
        return Ok(());
    }
    let holds_only_our_files = list_folder(output_folder)?
        .iter()
        .all(|name| name == NODES_FOLDER || name == INVENTORY_FILE);
    if holds_only_our_files {
        return batch.write(&gitignore, IGNORE_ALL.as_bytes(), FileMode::PUBLIC);
    }

    let cloud_init_rules = CLOUD_INIT_FILES.map(|name| format!("/*/{name}\n")).concat();
    for (name, rules) in [
        (NODES_FOLDER, IGNORE_ALL),
        (ARCHIVES_FOLDER, "/*.tar.gz\n"),
        (CLOUD_INIT_FOLDER, &cloud_init_rules),
        (PUBLISH_FOLDER, "/*/*.tar.gz\n"),
    ] {
        let subfolder = output_folder.join(name);
        let gitignore = subfolder.join(".gitignore");
        let mut content = read_if_present(&gitignore)?.unwrap_or_default();
        let is_touched = changes.iter().any(|change| change.path.starts_with(&subfolder));
        if !is_touched || String::from_utf8_lossy(&content).contains(rules) {
            continue;
        }
        if !content.is_empty() && !content.ends_with(b"\n") {
            content.push(b'\n');
        }
        content.extend_from_slice(rules.as_bytes());
        batch.write(&gitignore, &content, FileMode::PUBLIC)?;
    }
    Ok(())
}
