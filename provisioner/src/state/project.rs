//! Opens a cluster file, and finds its secrets and its lock file (`cluster.lock`, the record of earlier renders).

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use joinwright_common::exit::bad_input;
use joinwright_common::files::{self, FileLock, parent_folder};
use joinwright_common::output::print_stderr;
use joinwright_common::sha256_hex;
use joinwright_model::pluralise;

use super::downloads::{Downloads, Fetch};
use super::lock::LockFile;
use super::secrets::Secrets;
use crate::config::Cluster;

// The arguments that say where the cluster file and its secrets are. A doc comment here would show in `--help`.
#[derive(clap::Args)]
pub struct ProjectArguments {
    /// The cluster file
    file: PathBuf,
    /// The folder of the cluster's secrets [default: secrets/CLUSTER beside FILE]
    #[arg(long, value_name = "DIR")]
    secrets: Option<PathBuf>,
}

/// A validated cluster file, with its lock file and the location of its secrets.
pub struct Project {
    pub cluster: Cluster,
    pub cluster_file_sha256: String,
    /// The folder that holds the cluster file.
    pub folder: PathBuf,
    pub lock_path: PathBuf,
    /// The lock file as it is on disk. `None` before the first render.
    pub lock: Option<LockFile>,
    pub secrets_folder: PathBuf,
    /// An OS lock on the folder, unrelated to the lock file. It makes other joinwright commands in this folder wait
    /// until the project is dropped.
    _folder_guard: FileLock,
}

impl ProjectArguments {
    /// Reads the cluster file and its lock file. Other commands in that folder wait until the result is dropped.
    pub fn open(&self) -> Result<Project> {
        let content = read_cluster_file(&self.file)?;
        let cluster = parse_cluster(&self.file, &content)?;
        let Some(file) = resolve_regular_file(&self.file) else {
            return Err(bad_input(format!(
                "{} must be a regular file, because its lock file is kept beside it",
                self.file.display()
            )));
        };
        let lock_path = file.with_extension("lock");
        if lock_path == file {
            return Err(bad_input(format!(
                "{} has the name that its lock file needs. Rename it so that it does not end in .lock.",
                file.display()
            )));
        }
        let folder = file.parent().unwrap_or(Path::new("")).to_owned();
        let folder_guard = files::wait_for_lock(parent_folder(&file))?;

        let secrets_folder = match &self.secrets {
            Some(secrets_folder) => secrets_folder.clone(),
            None => folder.join("secrets").join(cluster.name.as_str()),
        };
        if is_inside(&file, &secrets_folder) {
            return Err(bad_input(format!(
                "{} holds the cluster file. Give the secrets a folder of their own.",
                secrets_folder.display()
            )));
        }

        let lock = LockFile::read(&lock_path)?;
        if lock.is_none() {
            check_for_misnamed_lock(&lock_path, &cluster)?;
        }
        Ok(Project {
            cluster,
            cluster_file_sha256: sha256_hex(&content),
            folder,
            lock_path,
            lock,
            secrets_folder,
            _folder_guard: folder_guard,
        })
    }
}

impl Project {
    /// Lets other joinwright commands in this folder run again, and returns the cluster.
    pub fn close(self) -> Cluster {
        self.cluster
    }

    /// Opens the secrets of a cluster that has been rendered before.
    pub fn open_existing_secrets(&self) -> Result<Secrets> {
        let Some(lock) = &self.lock else {
            bail!(
                "there is no {}, so this cluster has no secrets yet. Run `joinwright render`.",
                self.lock_path.display()
            );
        };
        lock.check_locked_settings(&self.cluster, &self.lock_path)?;
        Secrets::open(&self.secrets_folder, &self.cluster, Some(lock))
    }

    /// Opens the copies of the manifests that earlier renders fetched.
    pub fn downloads(&self, fetch: Fetch) -> Downloads {
        let pins = self.lock.as_ref().map(|lock| lock.downloads.clone());
        Downloads::new(&self.lock_path, pins.unwrap_or_default(), fetch)
    }

    /// The lock file as it is on disk, or a new one before the first render.
    pub fn lock_or_new(&self) -> LockFile {
        self.lock.clone().unwrap_or_else(|| LockFile::new(&self.cluster))
    }
}

/// Reads the cluster file's bytes. A failure gives the exit code for bad input.
pub fn read_cluster_file(file: &Path) -> Result<Vec<u8>> {
    files::read(file).map_err(|error| bad_input(format!("cannot read {}: {error}", file.display())))
}

/// Parses and validates the cluster file, and prints its warnings.
fn parse_cluster(file: &Path, content: &[u8]) -> Result<Cluster> {
    let (cluster, problems) = Cluster::read(content);
    let description = problems.describe(&file.display().to_string());
    let Some(cluster) = cluster else {
        return Err(bad_input(format!(
            "{} has {}:\n{}",
            file.display(),
            pluralise(problems.errors.len(), "error"),
            description.trim_end()
        )));
    };
    if !description.is_empty() {
        print_stderr(description.trim_end());
    }
    Ok(cluster)
}

/// Follows `file` if it is a symlink. Returns `None` if it is not a regular file, such as a pipe.
///
/// The lock file and the secrets are kept beside the real file. A render that looked for them beside a symlink or a
/// pipe would find none, and would create a second CA for the cluster.
pub fn resolve_regular_file(file: &Path) -> Option<PathBuf> {
    let target = file.canonicalize().ok()?;
    if !target.is_file() {
        return None;
    }
    Some(if file.is_symlink() { target } else { file.to_owned() })
}

fn is_inside(file: &Path, folder: &Path) -> bool {
    match (file.canonicalize(), folder.canonicalize()) {
        (Ok(file), Ok(folder)) => file.starts_with(folder),
        _ => false,
    }
}

/// Fails if the folder of `expected_path` has this cluster's lock file under another name.
///
/// This happens if the user renames the cluster file but not its lock file. A render would then treat the cluster as
/// new, and have it initialised a second time.
pub fn check_for_misnamed_lock(expected_path: &Path, cluster: &Cluster) -> Result<()> {
    for name in files::list_folder(parent_folder(expected_path))? {
        let path = expected_path.with_file_name(name);
        if path.extension() != expected_path.extension() || !path.is_file() {
            continue;
        }
        if let Ok(Some(lock)) = LockFile::read(&path)
            && lock.cluster == cluster.name
        {
            bail!(
                "{} is the lock file of cluster {}. If you renamed the cluster file, rename the lock file to {}. If \
                 this is another cluster, give it another `name`.",
                path.display(),
                cluster.name,
                expected_path.display()
            );
        }
    }
    Ok(())
}
