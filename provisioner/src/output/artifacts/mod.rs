//! What carries the bundles to the hosts: archives, cloud-init's seeds and Ansible's inventory.

mod ansible;
mod cloud_init;

use std::path::Path;

use anyhow::Result;
use joinwright_common::{archive, parallel, sha256_hex};
use joinwright_model::bundle::{FILES, File, Kind, MANIFEST, Mode};
use joinwright_model::count;
use joinwright_model::names::NodeName;
use joinwright_model::paths::AGENT_PKI;

use crate::config::{CloudInit, Cluster};
use crate::node_list::some_of;
use crate::render::Bundle;
use crate::render::templates::{NOTICE, Templates};

pub const INVENTORY: &str = "inventory.yaml";
pub const ARCHIVES: &str = "archives";
pub const SEEDS: &str = "cloud-init";
/// The archives again, named by their SHA-256, so that one node's URL does not lead to another's.
pub const PUBLISHED: &str = "publish";
/// NoCloud does not take the last by this name, so a seed has only one script.
pub const SEED_FILES: [&str; 3] = ["user-data", "meta-data", "vendor-data.mime"];
const AWS_LIMIT: usize = 16 << 10;

/// A file below the output folder. Without content, it is one that must not be there.
pub struct Parcel {
    pub path: String,
    pub mode: Mode,
    pub content: Option<Vec<u8>>,
}

pub struct Courier<'a> {
    cluster: &'a Cluster,
    templates: Templates,
    without_seed: Vec<NodeName>,
    oversized: Vec<NodeName>,
}

fn parcels(node: &NodeName, archive: Option<Vec<u8>>, seed: Option<[String; 3]>) -> Vec<Parcel> {
    let mut seed = seed.into_iter().flatten().map(String::into_bytes);
    let of_seed = SEED_FILES.map(|name| (format!("{SEEDS}/{node}/{name}"), seed.next()));
    let all = [(format!("{ARCHIVES}/{node}.tar.gz"), archive)]
        .into_iter()
        .chain(of_seed);
    all.map(|(path, content)| Parcel {
        path,
        mode: Mode::PRIVATE,
        content,
    })
    .collect()
}

fn published_name(node: &NodeName, archive: &[u8]) -> String {
    format!("{node}/{}.tar.gz", sha256_hex(archive))
}

pub fn of_removed(node: &NodeName) -> Vec<Parcel> {
    parcels(node, None, None)
}

/// Every parcel starts with the notice.
pub fn is_ours(content: &[u8]) -> bool {
    String::from_utf8_lossy(&content[..content.len().min(4096)]).contains(NOTICE)
}

fn pack(bundle: &Bundle) -> Result<Vec<u8>> {
    let (node, json) = (&bundle.manifest.plan.node.name, bundle.manifest_json()?);
    let files = (bundle.manifest.files.iter().zip(&bundle.contents))
        .map(|(file, content)| (format!("{node}/{FILES}{}", file.path), file.mode, &content[..]));
    archive::pack(
        NOTICE,
        [(format!("{node}/{MANIFEST}"), Mode::PUBLIC, json.as_bytes())]
            .into_iter()
            .chain(files),
    )
}

impl<'a> Courier<'a> {
    pub fn new(cluster: &'a Cluster) -> Result<Self> {
        Ok(Self {
            cluster,
            templates: Templates::new()?,
            without_seed: Vec::new(),
            oversized: Vec::new(),
        })
    }

    /// `folder` is the cluster file's.
    pub fn inventory(&self, folder: &Path) -> Result<Parcel> {
        let content = Some(ansible::inventory(self.cluster, folder)?.into_bytes());
        Ok(Parcel {
            path: INVENTORY.to_owned(),
            mode: Mode::PUBLIC,
            content,
        })
    }

    /// Whether the node's seed would hold a CA's or etcd's key, unasked. Pods can read a seed from a metadata service.
    fn would_leak_keys(&self, bundle: &Bundle) -> bool {
        let is_server_key = |file: &File| match file.kind {
            Kind::Authority => file.mode == Mode::PRIVATE,
            Kind::Key => !file.path.is_within(AGENT_PKI),
            _ => false,
        };
        let forbids_keys = |settings: &CloudInit| settings.bundle_url.is_none() && !settings.embeds_keys;
        self.cluster.cloud_init.as_ref().is_some_and(forbids_keys) && bundle.manifest.files.iter().any(is_server_key)
    }

    /// With the size of its user-data, if it has any.
    fn of_node(&self, bundle: &Bundle) -> Result<(Vec<Parcel>, Option<usize>)> {
        let (plan, archive) = (&bundle.manifest.plan, pack(bundle)?);
        let node = &plan.node.name;
        let settings = self
            .cluster
            .cloud_init
            .as_ref()
            .filter(|_| !self.would_leak_keys(bundle));
        let Some(settings) = settings else {
            return Ok((parcels(node, Some(archive), None), None));
        };
        let seed = cloud_init::seed(plan, &archive, self.cluster, settings, &self.templates)?;
        let published = settings.bundle_url.is_some().then(|| Parcel {
            path: format!("{PUBLISHED}/{}", published_name(node, &archive)),
            mode: Mode::PRIVATE,
            content: Some(archive.clone()),
        });
        let size = seed[0].len();
        Ok((
            parcels(node, Some(archive), Some(seed))
                .into_iter()
                .chain(published)
                .collect(),
            Some(size),
        ))
    }

    pub fn of_nodes(&mut self, bundles: &[Bundle]) -> Result<Vec<Vec<Parcel>>> {
        let made = parallel::map(bundles, parallel::threads(), |bundle| self.of_node(bundle))?;
        for (bundle, (_, size)) in bundles.iter().zip(&made) {
            let node = &bundle.manifest.plan.node.name;
            if self.would_leak_keys(bundle) {
                self.without_seed.push(node.clone());
            }
            if *size > Some(AWS_LIMIT) {
                self.oversized.push(node.clone());
            }
        }
        Ok(made.into_iter().map(|(parcels, _)| parcels).collect())
    }

    pub fn notes(&self) -> Vec<String> {
        let of_keys = (!self.without_seed.is_empty()).then(|| {
            format!(
                "No cloud-init seed was written for {}: it would hold a CA's or etcd's key, which pods can read from a \
                 metadata service. To get one, set `cloudInit.bundleUrl`, or for a NoCloud disk `cloudInit.embedKeys: \
                 true`. If you do not use cloud-init, set `cloudInit: false`.",
                some_of(self.without_seed.iter())
            )
        });
        let of_size = self.oversized.first().map(|first| {
            format!(
                "The user-data of {}, such as {first}, passes AWS's limit of 16 KB. Pass it through gzip, or set \
                 `cloudInit.bundleUrl`.",
                count(self.oversized.len(), "node")
            )
        });
        of_keys.into_iter().chain(of_size).collect()
    }
}
