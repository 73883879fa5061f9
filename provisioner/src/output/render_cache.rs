//! Lets a repeated render of a large cluster see that nothing has changed, without reading each node's files.
//!
//! As git does for its index, it goes by each file's inode, size, mtime and ctime. No program can set the ctime, and
//! the mtime is for file systems that do not update the ctime.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use joinwright_common::durable::temporary_paths;
use joinwright_common::files::{none_if_missing, parent_folder};
use joinwright_common::{parallel, sha256_hex};
use time::OffsetDateTime;

use super::interrupted::Journal;
use super::layout::OUTPUT_NAMES;
use crate::state::downloads;
use crate::state::project::Project;

/// A smaller cluster is rendered and compared in full within a fraction of a second.
const MIN_NODES: usize = 500;

/// The cache file of one output folder, and a fingerprint of everything that a render reads or writes.
///
/// The fingerprint is taken before the render, so it never covers an edit that the render did not see.
pub struct RenderCache {
    file: PathBuf,
    fingerprint: String,
}

impl RenderCache {
    /// Returns `None` if the cluster is too small to need a cache, or if none can be used.
    pub fn open(project: &Project, output_folder: &Path) -> Option<Self> {
        if project.cluster.nodes.len() < MIN_NODES {
            return None;
        }
        let absolute_output = std::path::absolute(output_folder).ok()?;
        let name = sha256_hex(absolute_output.as_os_str().as_encoded_bytes());
        let description = describe_inputs(project).ok()? + &describe_outputs(project, output_folder).ok()?;
        Some(Self {
            file: user_cache_folder()?.join("joinwright/renders").join(name),
            fingerprint: sha256_hex(description.as_bytes()),
        })
    }

    /// Whether everything is as it was when a render last found nothing to change.
    pub fn is_current(&self) -> bool {
        fs::read_to_string(&self.file).is_ok_and(|saved| saved == self.fingerprint)
    }

    /// Records that this render has found nothing to change.
    pub fn save(&self) -> Result<()> {
        fs::create_dir_all(parent_folder(&self.file))?;
        Ok(fs::write(&self.file, &self.fingerprint)?)
    }
}

fn user_cache_folder() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    configured
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

fn describe_inputs(project: &Project) -> Result<String> {
    // With the date, the first render of each day is a full one, and so warns of certificates that are about to expire.
    let date = OffsetDateTime::now_utc().date();
    let cluster_file = &project.cluster_file_sha256;
    let mut description = format!("{date} {cluster_file} {:?}\n", std::path::absolute(&project.lock_path)?);
    // The lock file has been read already, and `git pull` may have replaced it since.
    description += &format!("{:?}\n", project.lock);
    description += &describe_file(&std::env::current_exe()?)?;
    for path in project.cluster.local_files() {
        description += &describe_file(&project.folder.join(path))?;
    }
    Ok(description)
}

/// Describes the files and folders that a render writes, including the temporary files of an interrupted one.
fn describe_outputs(project: &Project, output_folder: &Path) -> Result<String> {
    let journal = Journal::new(&project.lock_path, output_folder);
    let mut paths = vec![
        project.secrets_folder.clone(),
        project.lock_path.clone(),
        journal.path_beside_lock().to_owned(),
        downloads::folder_beside(&project.lock_path),
    ];
    paths.extend(OUTPUT_NAMES.map(|name| output_folder.join(name)));

    let mut description = String::new();
    for path in paths {
        description += &describe_file(&path)?;
        for temporary in temporary_paths(&path) {
            description += &describe_file(&temporary)?;
        }
        if path.is_dir() {
            description += &describe_folder(&path)?;
        }
    }
    Ok(description)
}

/// Describes the file that `path` leads to, or its absence.
fn describe_file(path: &Path) -> Result<String> {
    let metadata = none_if_missing(path.metadata())?;
    Ok(format!("{path:?} {:?}\n", metadata.as_ref().map(inode_size_and_times)))
}

fn inode_size_and_times(file: &Metadata) -> (u64, u64, [i64; 4]) {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    (file.ino(), file.size(), times)
}

/// Returns a hash of the descriptions of everything in `folder`, at any depth.
fn describe_folder(folder: &Path) -> Result<String> {
    let mut description = String::new();
    let mut subfolders = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let mut metadata = entry.metadata()?;
        if metadata.is_symlink() {
            metadata = entry.path().metadata()?;
            // Such a link can form a loop, so the render does without the cache.
            ensure!(!metadata.is_dir(), "a symlink leads to a folder");
        }
        description += &format!("{:?} {:?}\n", entry.file_name(), inode_size_and_times(&metadata));
        if metadata.is_dir() {
            subfolders.push(entry.path());
        }
    }

    // Only a folder with a subfolder for each node is worth more threads.
    let thread_count = if subfolders.len() >= MIN_NODES {
        parallel::thread_count()
    } else {
        1
    };
    let nested = parallel::map(&subfolders, thread_count, |subfolder| describe_folder(subfolder))?;
    Ok(sha256_hex((description + &nested.concat()).as_bytes()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::state::project::ProjectArguments;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        project: ProjectArguments,
    }

    #[test]
    fn the_fingerprint_covers_the_lock_file_as_it_was_read() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("cluster.yaml");
        fs::write(&file, include_str!("../../../examples/bare-hosts.yaml")).unwrap();
        let command = Command::parse_from(["render", file.to_str().unwrap()]);
        let mut project = command.project.open().unwrap();

        // Nothing on disk differs between the two.
        project.lock = Some(project.lock_or_new());
        let with_old_lock = describe_inputs(&project).unwrap();
        project.lock.as_mut().unwrap().generation += 1;
        assert_ne!(describe_inputs(&project).unwrap(), with_old_lock);
    }
}
