//! The contents of the lock file, `cluster.lock`, which keeps state from one render to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use ipnet::IpNet;
use joinwright_common::exit::bad_input;
use joinwright_common::files::read_if_present;
use joinwright_model::immutable::ImmutableValues;
use joinwright_model::join;
use joinwright_model::names::{ClusterName, EtcdMode, NodeName};
use joinwright_model::net::{Endpoint, EtcdUrl, PerFamily};
use joinwright_model::plan::ClusterNode;
use serde::{Deserialize, Serialize};

use crate::yaml::{self, Problems, write};

pub(super) const FORMAT: u32 = 1;
const HEADER: &str = "# Written by joinwright. Commit it; it holds no secret. Do not edit it.\n";

/// The lock file, which is kept beside the cluster file and committed with it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LockFile {
    pub(super) format: u32,
    pub cluster: ClusterName,
    /// A counter that rises with each render that changes any node's bundle of files. The changed bundles take it as
    /// their version number.
    pub generation: u64,
    /// Fingerprints of the CAs and the service-account key, by their names in the secrets folder.
    pub authorities: BTreeMap<String, String>,
    /// The control plane that runs `kubeadm init`. `None` if the cluster was created without joinwright.
    pub founder: Option<NodeName>,
    pub(super) endpoint: Endpoint,
    pub(super) pod_subnets: PerFamily<IpNet>,
    pub(super) service_subnets: PerFamily<IpNet>,
    pub etcd: EtcdRecord,
    /// Fingerprints of agent keys that are no longer valid. A node's keys are revoked when it is removed, and when its
    /// roles or addresses change.
    pub revoked_agent_keys: BTreeSet<String>,
    /// The last render's values of the immutable settings, which cannot be changed once a node has joined.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) settings: ImmutableValues,
    /// The SHA-256 of each manifest that was fetched, by its URL.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub downloads: BTreeMap<String, String>,
    pub nodes: BTreeMap<NodeName, NodeRecord>,
}

/// How etcd was set up by the first render.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdRecord {
    pub(super) mode: EtcdMode,
    /// etcd's `initial-cluster-token`, if etcd runs under systemd.
    pub(super) token: Option<String>,
    pub initial_members: Vec<InitialMember>,
}

/// A member in etcd's first `initial-cluster` list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InitialMember {
    pub name: String,
    pub peer_url: EtcdUrl,
    /// Whether the member was ever removed from the cluster file. If it is added again, it must join the running etcd
    /// cluster, and not start with `initial-cluster-state=new`.
    pub left: bool,
}

/// What the last render produced for one node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecord {
    /// The generation in which the node's bundle last changed.
    pub generation: u64,
    /// The hash of the bundle's settings and files.
    pub digest: String,
    /// The roles and addresses that the agent's certificates state, as in "control-plane,etcd at 10.0.0.1".
    /// For a pool, it says which credential the pool has.
    pub(super) identity: String,
    /// Fingerprints of the keys that were issued to the node's agent.
    pub agent_keys: BTreeSet<String>,
    /// When the agent's latest certificate became valid, in RFC 3339.
    #[serde(default)]
    pub issued: String,
    /// The node's immutable settings, where they differ from [`LockFile::settings`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) settings: ImmutableValues,
    /// For a pool, its subnets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) subnets: Vec<IpNet>,
}

impl NodeRecord {
    /// The value of `identity` for this node.
    pub(super) fn identity_of(node: &ClusterNode) -> String {
        format!("{} at {}", join(node.roles.iter(), ","), node.addresses)
    }

    /// Splits `identity` into its roles and its addresses.
    pub(super) fn roles_and_addresses(&self) -> Option<(&str, &str)> {
        self.identity.split_once(" at ")
    }
}

impl LockFile {
    /// Reads the lock file. Returns `None` if it does not exist.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = read_if_present(path)? else {
            return Ok(None);
        };
        match Self::parse(&bytes) {
            Ok(lock) => Ok(Some(lock)),
            Err(problem) => Err(bad_input(format!("cannot use {}: {problem}", path.display()))),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(expecting = "a map with the key `format`")]
        struct FormatOnly {
            format: u32,
        }

        let text = yaml::decode_utf8_or_utf16(bytes)
            .map_err(|(line, invalid)| damaged(format!("line {line}: {}", invalid.problem)))?;
        if text.lines().any(|line| line.starts_with("<<<<<<<")) {
            let problem = "it holds a merge conflict. Keep the nodes and revoked keys of both sides, and the higher \
                           generation; then render again.";
            return Err(problem.to_owned());
        }

        // Check the text with joinwright's own parser first, because serde neither limits the expansion of aliases nor
        // rejects duplicate keys.
        let mut problems = Problems::default();
        yaml::parse(&text, &mut problems);
        if let Some(first) = problems.errors.first() {
            return Err(damaged(format!("line {}: {}", first.location.line, first.message)));
        }

        let FormatOnly { format } = serde_yaml::from_str(&text).map_err(damaged)?;
        if format != FORMAT {
            return Err(format!("it has format {format}, which needs a later joinwright."));
        }
        serde_yaml::from_str(&text).map_err(damaged)
    }

    /// The text of the lock file.
    pub fn to_text(&self) -> Result<String> {
        Ok(format!(
            "{HEADER}{}",
            write::format_document(&serde_yaml::to_value(self)?)
        ))
    }

    /// Whether the last render had this node, with the same roles and addresses.
    pub(super) fn has_identical_node(&self, node: &ClusterNode) -> bool {
        self.nodes
            .get(&node.name)
            .is_some_and(|record| record.identity == NodeRecord::identity_of(node))
    }

    /// The generation in which the node's bundle last changed, or 0 if it was never rendered.
    pub fn generation_of(&self, node: &NodeName) -> u64 {
        self.nodes.get(node).map_or(0, |record| record.generation)
    }
}

fn damaged(reason: impl Display) -> String {
    format!("it is damaged ({reason}). Restore it from version control.")
}
