//! A cluster file, and what lies beside it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use joinwright_common::exit::bad_input;
use joinwright_common::files::{self, Turn, folder_of};
use joinwright_common::output::tell;
use joinwright_model::count;

use super::lock::Lock;
use super::secrets::Secrets;
use crate::config::Cluster;

#[derive(clap::Args)]
pub struct Location {
    /// The cluster file
    file: PathBuf,
    /// The folder of the cluster's secrets [default: secrets/CLUSTER beside FILE]
    #[arg(long, value_name = "DIR")]
    secrets: Option<PathBuf>,
}

pub struct Project {
    pub cluster: Cluster,
    pub folder: PathBuf,
    pub lock_path: PathBuf,
    pub lock: Option<Lock>,
    pub secrets_folder: PathBuf,
    _turn: Turn,
}

pub fn read_cluster_file(file: &Path) -> Result<Vec<u8>> {
    files::read(file).map_err(|error| bad_input(format!("cannot read {}: {error}", file.display())))
}

/// Through a link, or from a pipe, the lock would be looked for in the wrong place, and a second CA made.
pub fn real_file(file: &Path) -> Option<PathBuf> {
    let real = file.canonicalize().ok().filter(|real| real.is_file())?;
    Some(if file.is_symlink() { real } else { file.to_owned() })
}

impl Location {
    /// Reads the cluster file and its lock, and keeps other runs out until the result is dropped.
    pub fn open(&self) -> Result<Project> {
        let (cluster, problems) = Cluster::read(&read_cluster_file(&self.file)?);
        let described = problems.describe(&self.file.display().to_string());
        let Some(cluster) = cluster else {
            let errors = count(problems.errors.len(), "error");
            return Err(bad_input(format!(
                "{} has {errors}:\n{}",
                self.file.display(),
                described.trim_end()
            )));
        };
        if !described.is_empty() {
            tell(described.trim_end());
        }
        let Some(file) = real_file(&self.file) else {
            return Err(bad_input(format!(
                "{} must be a regular file: its lock lies beside it",
                self.file.display()
            )));
        };
        let lock_path = file.with_extension("lock");
        if lock_path == file {
            return Err(bad_input(format!(
                "{} has the name that its lock needs. Rename it.",
                file.display()
            )));
        }
        let folder = file.parent().unwrap_or(Path::new("")).to_owned();
        let turn = files::wait_for_turn(folder_of(&file))?;
        let secrets_folder = self
            .secrets
            .clone()
            .unwrap_or_else(|| folder.join("secrets").join(cluster.name.as_str()));
        if let (Ok(secrets), Ok(file)) = (secrets_folder.canonicalize(), file.canonicalize())
            && file.starts_with(secrets)
        {
            let folder = secrets_folder.display();
            return Err(bad_input(format!(
                "{folder} holds the cluster file. Give the secrets a folder of their own."
            )));
        }
        let lock = Lock::read(&lock_path)?;
        if lock.is_none() {
            refuse_stray_lock(&lock_path, &cluster)?;
        }
        Ok(Project {
            cluster,
            folder,
            lock,
            lock_path,
            secrets_folder,
            _turn: turn,
        })
    }
}

/// A cluster file that was renamed without its lock would found the cluster a second time.
pub fn refuse_stray_lock(wanted: &Path, cluster: &Cluster) -> Result<()> {
    let paths = files::list(folder_of(wanted))?
        .into_iter()
        .map(|name| wanted.with_file_name(name));
    for path in paths.filter(|path| path.extension() == wanted.extension() && path.is_file()) {
        if Lock::read(&path)
            .ok()
            .flatten()
            .is_some_and(|lock| lock.cluster == cluster.name)
        {
            bail!(
                "{} is the lock of cluster {}. If the cluster file was renamed, rename that to {}. Another cluster \
                 needs another name.",
                path.display(),
                cluster.name,
                wanted.display()
            );
        }
    }
    Ok(())
}

impl Project {
    /// The secrets of a cluster that has been rendered.
    pub fn existing_secrets(&self) -> Result<Secrets> {
        let Some(lock) = &self.lock else {
            bail!(
                "there is no {}, so this cluster has no secrets yet. Run `joinwright render`.",
                self.lock_path.display()
            );
        };
        lock.check(&self.cluster, &self.lock_path)?;
        Secrets::open(&self.secrets_folder, &self.cluster, Some(lock))
    }
}
