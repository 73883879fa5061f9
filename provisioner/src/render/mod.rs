//! From a node's plan to the files of its bundle.

mod calico;
mod credentials;
pub mod downloads;
mod etcd;
mod host;
mod kubeadm;
pub mod templates;

use anyhow::Result;
use joinwright_common::{parallel, sha256_hex};
use joinwright_model::bundle::{self, File, Kind, Manifest, Mode, Owner};

use crate::config::Cluster;
use crate::plan::Planner;
use crate::progress;
use crate::state::lock::Lock;
pub use credentials::Credentials;
use templates::Templates;

pub struct Bundle {
    pub manifest: Manifest,
    /// In the order of the manifest's files.
    pub contents: Vec<Vec<u8>>,
}

impl Bundle {
    pub fn manifest_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&self.manifest)? + "\n")
    }

    /// Stands for everything but the generation.
    pub fn digest(&self) -> Result<String> {
        Ok(sha256_hex(&serde_json::to_vec(&(
            &self.manifest.plan,
            &self.manifest.files,
        ))?))
    }
}

#[derive(Default)]
struct Files(Vec<(File, Vec<u8>)>);

impl Files {
    fn add(&mut self, path: &str, kind: Kind, mode: Mode, owner: Owner, content: impl Into<Vec<u8>>) -> Result<()> {
        let content = content.into();
        self.0.push((
            File {
                path: path.parse()?,
                mode,
                owner,
                sha256: sha256_hex(&content),
                kind,
            },
            content,
        ));
        Ok(())
    }

    fn config(&mut self, path: &str, content: String) -> Result<()> {
        self.add(path, Kind::Config, Mode::PUBLIC, Owner::Root, content)
    }

    /// For a file that holds the token, or settings of the user's that may be secret.
    fn private_config(&mut self, path: &str, content: String) -> Result<()> {
        self.add(path, Kind::Config, Mode::PRIVATE, Owner::Root, content)
    }
}

/// Every node's bundle, by name. The generations are still to be set.
pub fn bundles(cluster: &Cluster, lock: &Lock, credentials: &Credentials<'_>) -> Result<Vec<Bundle>> {
    let templates = Templates::new()?;
    let planner = Planner::new(cluster, lock, credentials.ca_hash(lock));
    let bundle = |&(index, node): &(usize, _)| {
        let plan = planner.plan(index)?;
        let mut files = Files::default();
        host::render(&plan, &templates, &mut files)?;
        etcd::render(&plan, cluster, lock, &templates, &mut files)?;
        etcd::render_snapshots(&plan, &templates, &mut files)?;
        downloads::render(&plan, cluster, &templates, &mut files)?;
        calico::render(&plan, &templates, &mut files)?;
        kubeadm::render(&plan, node, cluster, credentials.token(), &mut files)?;
        credentials.render(&plan, &mut files)?;
        files.0.sort_by(|a, b| a.0.path.cmp(&b.0.path));
        let (files, contents) = files.0.into_iter().unzip();
        let placeholders = credentials.are_placeholders();
        Ok(Bundle {
            manifest: Manifest {
                format: bundle::FORMAT,
                generation: 0,
                placeholders,
                plan,
                files,
            },
            contents,
        })
    };
    let mut bundles = Vec::new();
    for portion in progress::in_portions("bundles", cluster.nodes.iter().enumerate()) {
        bundles.extend(parallel::map(&portion, parallel::threads(), bundle)?);
    }
    Ok(bundles)
}
