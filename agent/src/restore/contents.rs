//! Reads what a snapshot, or a member's database, holds of the Kubernetes cluster.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::x509::Certificate;
use prost::Message;
use time::OffsetDateTime;

use crate::etcd::Member;
use crate::etcd::database::Database;

// The keys follow the API server's `--etcd-prefix`, which is normally /registry.
const NAMESPACE_KEY: &str = "/namespaces/kube-system";
const ROOT_CA_KEY: &str = "/configmaps/kube-system/kube-root-ca.crt";
const KUBEADM_CONFIG_KEY: &str = "/configmaps/kube-system/kubeadm-config";

/// Kubernetes' `runtime.Unknown`, in which every object is stored.
#[derive(Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "2")]
    object: Vec<u8>,
}

#[derive(Message)]
struct Namespace {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "5")]
    uid: String,
}

#[derive(Message)]
struct Lease {
    #[prost(message, optional, tag = "2")]
    spec: Option<LeaseSpec>,
}

#[derive(Message)]
struct LeaseSpec {
    #[prost(message, optional, tag = "4")]
    renew_time: Option<Timestamp>,
}

#[derive(Message)]
struct Timestamp {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

/// An optional field is `None` if its object is missing, or is encrypted at rest.
#[derive(Default)]
pub struct Contents {
    /// The revision of the last write.
    pub revision: u64,
    pub members: Vec<Member>,
    /// The revision at which each object was last changed, by a key such as `pods/NAMESPACE/NAME`.
    pub objects: BTreeMap<String, u64>,
    /// The last renewal of a Lease. Those are renewed every few seconds, so this is when the data was current.
    pub last_write: Option<OffsetDateTime>,
    /// The UID of the namespace kube-system, which changes only with a new `kubeadm init`.
    pub cluster_uid: Option<String>,
    /// The key of that namespace in etcd.
    pub cluster_uid_key: String,
    pub ca_hashes: Option<Vec<String>>,
    /// `controlPlaneEndpoint` in the ConfigMap kubeadm-config.
    pub endpoint: Option<String>,
    /// `kubernetesVersion` in that ConfigMap.
    pub version: Option<String>,
}

impl Contents {
    /// Fails if the file is no intact database, or holds no Kubernetes cluster.
    pub fn read(path: &Path) -> Result<Self> {
        let database = Database::open(path)?;
        let mut contents = Self {
            members: database.members()?,
            ..Self::default()
        };
        let mut revisions = BTreeMap::new();
        let mut values = BTreeMap::new();
        database.read_history(|change| {
            contents.revision = change.revision;
            let Some(value) = change.value else {
                revisions.remove(&change.key);
                values.remove(&change.key);
                return;
            };
            if change.key.contains("/leases/") {
                contents.last_write = renew_time(&value).or(contents.last_write);
            }
            let is_wanted = |wanted: &&str| change.key.ends_with(wanted);
            if [NAMESPACE_KEY, ROOT_CA_KEY, KUBEADM_CONFIG_KEY].iter().any(is_wanted) {
                values.insert(change.key.clone(), value);
            }
            revisions.insert(change.key, change.revision);
        })?;

        let prefixes = values.keys().filter_map(|key| key.strip_suffix(NAMESPACE_KEY));
        let prefix = prefixes.min_by_key(|prefix| prefix.len());
        let prefix = prefix.context("it holds no Kubernetes cluster")?;
        let objects_prefix = format!("{prefix}/");
        for (key, revision) in revisions {
            if let Some(object) = key.strip_prefix(&objects_prefix) {
                contents.objects.insert(object.to_owned(), revision);
            }
        }
        let value_of = |key: &str| values.get(&format!("{prefix}{key}")).map(Vec::as_slice);
        contents.cluster_uid = value_of(NAMESPACE_KEY).and_then(uid);
        contents.cluster_uid_key = format!("{prefix}{NAMESPACE_KEY}");
        contents.ca_hashes = value_of(ROOT_CA_KEY).and_then(ca_hashes);
        let kubeadm_config = String::from_utf8_lossy(value_of(KUBEADM_CONFIG_KEY).unwrap_or_default());
        contents.endpoint = top_level_setting(&kubeadm_config, "controlPlaneEndpoint");
        contents.version = top_level_setting(&kubeadm_config, "kubernetesVersion");
        Ok(contents)
    }

    pub fn count(&self, resource: &str) -> usize {
        self.objects.keys().filter(|key| resource_of(key) == resource).count()
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.objects.contains_key(&format!("minions/{name}"))
    }
}

/// Returns the resource of an object's key, as kubectl names it.
pub fn resource_of(key: &str) -> &str {
    let mut parts = key.split('/');
    match (parts.next().unwrap_or_default(), parts.next()) {
        ("minions", _) => "nodes",
        ("services", Some("endpoints")) => "endpoints",
        // The key of a custom resource starts with its API group.
        (group, Some(resource)) if group.contains('.') => resource,
        (resource, _) => resource,
    }
}

fn decode<T: Message + Default>(stored: &[u8]) -> Option<T> {
    let envelope = Envelope::decode(stored.strip_prefix(b"k8s\0")?).ok()?;
    T::decode(envelope.object.as_slice()).ok()
}

fn renew_time(stored: &[u8]) -> Option<OffsetDateTime> {
    OffsetDateTime::from_unix_timestamp(decode::<Lease>(stored)?.spec?.renew_time?.seconds).ok()
}

/// Returns the UID of a stored namespace.
pub fn uid(stored: &[u8]) -> Option<String> {
    Some(decode::<Namespace>(stored)?.metadata?.uid)
}

/// Protobuf stores a ConfigMap's text as it is, so the certificates can be read without decoding it.
fn ca_hashes(stored: &[u8]) -> Option<Vec<String>> {
    let certificates = Certificate::all_from_pem(stored).ok()?;
    (!certificates.is_empty()).then(|| certificates.iter().map(Certificate::fingerprint).collect())
}

fn top_level_setting(yaml: &str, key: &str) -> Option<String> {
    let value = yaml
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))?;
    Some(value.trim_matches(['"', '\'']).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_grouped_by_the_names_that_kubectl_uses() {
        for (key, resource) in [
            ("minions/w1", "nodes"),
            ("pods/default/a.b", "pods"),
            ("services/specs/default/web", "services"),
            ("services/endpoints/default/web", "endpoints"),
            ("cert-manager.io/certificates/default/web", "certificates"),
        ] {
            assert_eq!(resource_of(key), resource);
        }
    }
}
