//! Stores which hosts are enrolled in pools, as ConfigMaps in kube-system that all control planes share.
//!
//! Each host has one that is named after its address, so two control planes cannot both enrol an address. Each pool has
//! one with its number of hosts, so `maxNodes` is kept without listing them. That number is raised before a host is
//! added, and lowered after one is removed. An interruption can therefore only leave it too high.

use std::net::IpAddr;

use joinwright_model::plan::ClusterNode;
use joinwright_model::pool::PoolName;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::api::request::{get_object, list_objects};
use super::json::string_or_empty;
use crate::host::network::https::{HttpClient, HttpResponse};
use crate::host::network::request_error::RequestError;

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const POOL_LABEL: &str = "joinwright/pool";
const NODE_LABEL: &str = "joinwright/node";
const REPLACED_VERSION_ANNOTATION: &str = "joinwright/replaced-version";
const DATA_KEY: &str = "enrolment.json";
/// How often a change of a pool's size starts again, because another control plane has changed it in between.
const MAX_CONFLICTS: usize = 20;

/// The record of one enrolled host. A new field needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    pub pool: PoolName,
    pub node: ClusterNode,
    /// The fingerprint of the key of the node's agent.
    pub key: String,
    /// A hash, because systemd treats the machine-id as confidential.
    pub machine_id_hash: Option<String>,
    /// The ConfigMap's version, as it was read.
    #[serde(skip)]
    pub resource_version: String,
}

fn config_map_name(address: IpAddr) -> String {
    let address = match address {
        IpAddr::V4(v4) => v4.to_string(),
        IpAddr::V6(v6) => hex::encode(v6.octets()),
    };
    format!("joinwright-enrolment-{address}")
}

fn path_of(address: IpAddr) -> String {
    format!("{CONFIG_MAPS}/{}", config_map_name(address))
}

impl Enrolment {
    fn parse(config_map: &Json) -> Option<Self> {
        Some(Self {
            resource_version: string_or_empty(&config_map["metadata"]["resourceVersion"]),
            ..serde_json::from_str(config_map["data"][DATA_KEY].as_str()?).ok()?
        })
    }

    fn to_config_map(&self) -> Json {
        let labels = json!({POOL_LABEL: self.pool, NODE_LABEL: self.node.name});
        json!({
            "metadata": {"name": config_map_name(self.node.addresses.primary()), "labels": labels},
            "data": {DATA_KEY: json!(self).to_string()},
        })
    }

    /// Gets the record of the host that has this primary address.
    pub async fn get(client: &HttpClient, address: IpAddr) -> Result<Option<Self>, RequestError> {
        let Some(config_map) = get_object(client, &path_of(address)).await? else {
            return Ok(None);
        };
        let name = config_map_name(address);
        let damaged = || RequestError::Other(format!("the ConfigMap kube-system/{name} is damaged. Delete it"));
        Self::parse(&config_map).map(Some).ok_or_else(damaged)
    }

    /// Finds the record of the node with this name. It is slower than [`Self::get`].
    pub async fn find(client: &HttpClient, node_name: &str) -> Result<Option<Self>, RequestError> {
        let path = format!("{CONFIG_MAPS}?labelSelector={NODE_LABEL}%3D{node_name}&");
        Ok(list_objects(client, &path, Self::parse).await?.pop())
    }

    /// Lists the records of all pools, and converts each with `convert`.
    pub async fn list<T>(client: &HttpClient, mut convert: impl FnMut(Self) -> T) -> Result<Vec<T>, RequestError> {
        let path = format!("{CONFIG_MAPS}?labelSelector={POOL_LABEL}&");
        list_objects(client, &path, |config_map| Self::parse(config_map).map(&mut convert)).await
    }

    /// Adds this record. Returns false if its pool has `max_nodes` hosts already.
    pub async fn add(&self, client: &HttpClient, max_nodes: Option<usize>) -> Result<bool, RequestError> {
        let raise = |size| has_room(size, max_nodes).then_some(size + 1);
        if !PoolSize::change(client, &self.pool, raise).await? {
            return Ok(false);
        }
        // Without a response the record may exist, so the size stays raised.
        let response = client.post(CONFIG_MAPS, &self.to_config_map()).await?;
        if (400..500).contains(&response.status) {
            PoolSize::lower(client, &self.pool).await?;
        }
        response.json::<Json>().map(|_| true)
    }

    /// Puts this record in place of `old`, which has the same pool and address. Fails if `old` has changed.
    pub async fn replace(&self, client: &HttpClient, old: &Self) -> Result<(), RequestError> {
        let mut patch = self.to_config_map();
        patch["metadata"]["resourceVersion"] = json!(old.resource_version);
        // Without this, an equal record would keep its version, and could be removed as if the host were still silent.
        patch["metadata"]["annotations"] = json!({REPLACED_VERSION_ANNOTATION: old.resource_version});
        let response = client.patch(&path_of(old.node.addresses.primary()), &patch).await?;
        response.json::<Json>().map(drop)
    }

    /// Removes this record, unless it has been removed or replaced since it was read.
    pub async fn remove(&self, client: &HttpClient) -> Result<(), RequestError> {
        let options = json!({"preconditions": {"resourceVersion": self.resource_version}});
        let response = client.delete(&path_of(self.node.addresses.primary()), &options).await?;
        if has_succeeded(&response)? {
            PoolSize::lower(client, &self.pool).await?;
        }
        Ok(())
    }
}

/// Whether a pool of this size can take another host.
pub fn has_room(size: usize, max_nodes: Option<usize>) -> bool {
    max_nodes.is_none_or(|max_nodes| size < max_nodes)
}

/// Returns false if the write has failed because someone else has created, changed or deleted the object.
fn has_succeeded(response: &HttpResponse) -> Result<bool, RequestError> {
    if matches!(response.status, 404 | 409) {
        return Ok(false);
    }
    response.json::<Json>().map(|_| true)
}

/// The stored number of a pool's hosts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PoolSize {
    pub hosts: usize,
    /// `None` if there is no ConfigMap yet.
    resource_version: Option<String>,
}

impl PoolSize {
    fn config_map_name(pool: &PoolName) -> String {
        format!("joinwright-pool-{pool}")
    }

    pub async fn get(client: &HttpClient, pool: &PoolName) -> Result<Self, RequestError> {
        let path = format!("{CONFIG_MAPS}/{}", Self::config_map_name(pool));
        let config_map = get_object(client, &path).await?.unwrap_or_default();
        let hosts = match string_or_empty(&config_map["data"]["hosts"]).parse::<u32>() {
            Ok(hosts) => hosts as usize,
            // The pool is new, or someone has deleted or edited the ConfigMap.
            Err(_) => {
                let path = format!("{CONFIG_MAPS}?labelSelector={POOL_LABEL}%3D{pool}&");
                list_objects(client, &path, |_| Some(())).await?.len()
            }
        };
        Ok(Self {
            hosts,
            resource_version: config_map["metadata"]["resourceVersion"].as_str().map(str::to_owned),
        })
    }

    pub fn is_stored(&self) -> bool {
        self.resource_version.is_some()
    }

    /// Stores another number. Returns false if the stored one has changed since it was read.
    pub async fn replace(&self, client: &HttpClient, pool: &PoolName, hosts: usize) -> Result<bool, RequestError> {
        let name = Self::config_map_name(pool);
        let config_map = json!({
            "metadata": {"name": name, "resourceVersion": self.resource_version},
            "data": {"hosts": hosts.to_string()},
        });
        let response = match self.resource_version {
            Some(_) => client.patch(&format!("{CONFIG_MAPS}/{name}"), &config_map).await?,
            None => client.post(CONFIG_MAPS, &config_map).await?,
        };
        has_succeeded(&response)
    }

    async fn lower(client: &HttpClient, pool: &PoolName) -> Result<(), RequestError> {
        // Without a ConfigMap, the size is counted anew anyway.
        if Self::get(client, pool).await?.is_stored() {
            Self::change(client, pool, |size| size.checked_sub(1)).await?;
        }
        Ok(())
    }

    /// Stores what `new_size` makes of the current size. Returns false if that is `None`.
    async fn change(
        client: &HttpClient,
        pool: &PoolName,
        new_size: impl Fn(usize) -> Option<usize>,
    ) -> Result<bool, RequestError> {
        for _ in 0..MAX_CONFLICTS {
            let current = Self::get(client, pool).await?;
            let Some(hosts) = new_size(current.hosts) else {
                return Ok(false);
            };
            if current.replace(client, pool, hosts).await? {
                return Ok(true);
            }
        }
        let name = Self::config_map_name(pool);
        Err(RequestError::Other(format!(
            "others keep changing the ConfigMap {name}"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_record_is_read_whole() {
        let stored: Json = serde_json::from_str(include_str!("../../tests/stored/enrolment-1.json")).unwrap();
        let written = Enrolment::parse(&stored).unwrap().to_config_map();
        let record = |config_map: &Json| string_or_empty(&config_map["data"][DATA_KEY]).parse::<Json>().unwrap();
        assert_eq!(record(&written), record(&stored));
        assert_eq!(written["metadata"], stored["metadata"]);
    }
}
