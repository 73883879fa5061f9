//! The ConfigMap that says which manifests have been applied. All control planes share it, so that each manifest is
//! applied once for each change, and an outdated control plane cannot undo a newer one.

use std::collections::BTreeMap;

use joinwright_model::bundle::Manifest;
use joinwright_model::plan::Addon;
use serde_json::{Value as Json, json};

use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::api::request::get_object;
use crate::kube::json::string_or_empty;

const CONFIG_MAP: &str = "joinwright-addons";
const PATH: &str = "/api/v1/namespaces/kube-system/configmaps/joinwright-addons";
const GENERATION_KEY: &str = "generation";

/// The content of the ConfigMap. It is empty if the ConfigMap does not exist.
#[derive(Debug, Clone, Default)]
pub struct AppliedAddons {
    /// The generation of the newest bundle that has changed the record.
    pub generation: u64,
    /// The name of each applied manifest, by its SHA-256.
    pub names_by_checksum: BTreeMap<String, String>,
    resource_version: Option<String>,
}

impl AppliedAddons {
    pub async fn get(client: &HttpClient) -> Result<Self, RequestError> {
        let config_map = get_object(client, PATH).await?;
        Ok(config_map.as_ref().map(Self::from_json).unwrap_or_default())
    }

    fn from_json(config_map: &Json) -> Self {
        let data = config_map["data"].as_object().into_iter().flatten();
        let mut entries: BTreeMap<_, _> = data.map(|(key, value)| (key.clone(), string_or_empty(value))).collect();
        Self {
            generation: entries
                .remove(GENERATION_KEY)
                .and_then(|text| text.parse().ok())
                .unwrap_or_default(),
            names_by_checksum: entries,
            resource_version: config_map["metadata"]["resourceVersion"].as_str().map(str::to_owned),
        }
    }

    /// Writes the record. It fails with HTTP 409 if another control plane has written it since it was read.
    pub async fn save(&self, client: &HttpClient) -> Result<(), RequestError> {
        let mut data = json!(self.names_by_checksum);
        data[GENERATION_KEY] = self.generation.to_string().into();
        let mut metadata = json!({"name": CONFIG_MAP});
        if let Some(version) = &self.resource_version {
            metadata["resourceVersion"] = json!(version);
        }
        let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        let reply = client
            .apply(&format!("{PATH}?fieldManager=joinwright&force=true"), &config_map)
            .await?;
        reply.json::<Json>().map(drop)
    }

    /// Whether a newer bundle than this one has changed the record.
    pub fn is_newer_than(&self, bundle: &Manifest) -> bool {
        self.generation > bundle.generation
    }

    /// Returns the bundle's manifests that have not been applied, in order.
    pub fn missing<'a>(&self, bundle: &'a Manifest) -> Vec<&'a Addon> {
        let addons = bundle.plan.addons.iter();
        addons
            .filter(|addon| !self.names_by_checksum.contains_key(checksum_of(addon, bundle)))
            .collect()
    }

    /// Forgets the manifests that the bundle does not have, and returns their names. One that comes back is then applied
    /// again.
    pub fn forget_others(&mut self, bundle: &Manifest) -> Vec<String> {
        let is_in_bundle = |checksum: &str| {
            bundle
                .plan
                .addons
                .iter()
                .any(|addon| checksum_of(addon, bundle) == checksum)
        };
        let others = self
            .names_by_checksum
            .extract_if(.., |checksum, _| !is_in_bundle(checksum));
        others.map(|(_, name)| name).collect()
    }

    pub fn add(&mut self, addon: &Addon, bundle: &Manifest) {
        self.names_by_checksum
            .insert(checksum_of(addon, bundle).to_owned(), addon.name.clone());
    }
}

fn checksum_of<'a>(addon: &Addon, bundle: &'a Manifest) -> &'a str {
    bundle.file(addon.path.as_str()).map_or("", |file| &file.sha256)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_record_is_read_whole() {
        let config_map = serde_json::from_str(include_str!("../../../tests/stored/addons-1.json")).unwrap();
        let record = AppliedAddons::from_json(&config_map);
        assert_eq!(record.generation, 3);
        assert_eq!(
            record.names_by_checksum,
            [("ab".repeat(32), "flannel.yaml".to_owned())].into()
        );
    }
}
