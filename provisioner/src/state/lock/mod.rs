//! The lock: what the first render fixed for good, and which keys belong to which node.

mod immutable_settings;
mod locked_settings;
mod nodes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use ipnet::IpNet;
use joinwright_common::exit::bad_input;
use joinwright_common::files::read_if_present;
use joinwright_model::immutable::Values;
use joinwright_model::names::{ClusterName, EtcdMode, NodeName};
use joinwright_model::net::{Endpoint, EtcdUrl, PerFamily};
use serde::{Deserialize, Serialize};

use crate::yaml;
use crate::yaml::Problems;
use crate::yaml::write;
pub use immutable_settings::RefusedChange;
pub use locked_settings::start_over;

const FORMAT: u32 = 1;
const HEADER: &str = "# Written by joinwright. Commit it; it holds no secret. Do not edit it.\n";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lock {
    format: u32,
    pub cluster: ClusterName,
    /// Rises with each render that changes a bundle.
    pub generation: u64,
    /// Fingerprints of the CAs and the service-account key, by their names in the secrets folder.
    pub authorities: BTreeMap<String, String>,
    pub founder: Option<NodeName>,
    endpoint: Endpoint,
    pod_subnets: PerFamily<IpNet>,
    service_subnets: PerFamily<IpNet>,
    pub etcd: Etcd,
    pub revoked_agent_keys: BTreeSet<String>,
    /// The previous render's values of the settings that a joined node cannot take.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    settings: Values,
    pub nodes: BTreeMap<NodeName, Node>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Etcd {
    mode: EtcdMode,
    token: Option<String>,
    pub initial_members: Vec<InitialMember>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InitialMember {
    pub name: String,
    pub peer_url: EtcdUrl,
    /// It was once missing from the cluster file. If it returns, it must not start as `new`.
    pub left: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub generation: u64,
    /// Of the bundle, apart from its generation.
    pub digest: String,
    /// The roles and addresses that `agent_keys` vouch for.
    identity: String,
    pub agent_keys: BTreeSet<String>,
    /// When the agent's certificate became valid, in RFC 3339. A renewal moves it on.
    #[serde(default)]
    pub issued: String,
    /// Those that differ from the lock's shared `settings`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    settings: Values,
}

impl Lock {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = read_if_present(path)? else {
            return Ok(None);
        };
        Self::parse(&bytes)
            .map(Some)
            .map_err(|problem| bad_input(format!("cannot use {}: {problem}", path.display())))
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let damaged = |why: String| format!("it is damaged ({why}). Restore it from version control.");
        let text =
            yaml::decode(bytes).map_err(|(line, invalid)| damaged(format!("line {line}: {}", invalid.problem)))?;
        if text.lines().any(|line| line.starts_with("<<<<<<<")) {
            return Err(
                "it holds a merge conflict. Keep the nodes and revoked keys of both sides, and the higher \
                        generation; then render again."
                    .to_owned(),
            );
        }
        // serde neither bounds aliases nor minds duplicate keys.
        let mut problems = Problems::default();
        yaml::parse(&text, &mut problems);
        if let Some(first) = problems.errors.first() {
            return Err(damaged(format!("line {}: {}", first.place.line, first.message)));
        }
        match serde_yaml::from_str(&text).map_err(|error| damaged(error.to_string()))? {
            Header { format: FORMAT } => serde_yaml::from_str(&text).map_err(|error| damaged(error.to_string())),
            Header { format } => Err(format!("it has format {format}, which needs a later joinwright.")),
        }
    }

    pub fn to_text(&self) -> Result<String> {
        Ok(format!("{HEADER}{}", write::document(&serde_yaml::to_value(self)?)))
    }
}
