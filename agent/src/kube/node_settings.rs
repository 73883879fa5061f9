//! A Node's labels and taints, and the record of those that joinwright has set. Only those are ever removed.
//!
//! The record is a ConfigMap and not an annotation, because a kubelet may edit its Node's annotations. It could then
//! have a control plane remove a label or a taint that it may not remove itself.

use std::collections::BTreeSet;

use joinwright_model::labels::Taint;
use joinwright_model::plan::{ClusterNode, Labels, Plan};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::api::nodes::node_path;
use super::api::request::get_object;
use super::json::{elements, string_or_empty};
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;

const ROLE_LABEL_PREFIX: &str = "node-role.kubernetes.io/";

/// The labels and taints that a Node should have.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSettings {
    pub labels: Labels,
    pub taints: BTreeSet<Taint>,
}

/// The labels and taints that joinwright has set on one Node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnedKeys {
    labels: BTreeSet<String>,
    /// Each is `KEY:EFFECT`, which identifies a taint.
    taints: BTreeSet<String>,
}

fn taint_id(taint: &Json) -> String {
    format!(
        "{}:{}",
        string_or_empty(&taint["key"]),
        string_or_empty(&taint["effect"])
    )
}

impl NodeSettings {
    /// Returns what `plan` has for `node`. For another node, it lacks the labels that a kubelet may set itself.
    pub fn of(plan: &Plan, node: &ClusterNode) -> Self {
        Self::new(plan.labels_of(node), plan.taints_of(node))
    }

    /// Leaves out the taints that only last until another component removes them.
    pub fn new(labels: Labels, taints: &[Taint]) -> Self {
        Self {
            labels,
            taints: taints
                .iter()
                .filter(|taint| !Taint::is_temporary(taint.key.as_str()))
                .cloned()
                .collect(),
        }
    }

    /// Returns the settings that a kubelet may not change on its own Node.
    pub fn restricted(&self) -> Self {
        let mut restricted = self.clone();
        restricted.labels.retain(|key, _| !key.kubelet_may_set());
        restricted
    }

    /// Leaves out the labels of the roles, which a node that was joined by hand has never had.
    pub fn without_role_labels(mut self) -> Self {
        self.labels
            .retain(|key, _| !key.as_str().starts_with(ROLE_LABEL_PREFIX));
        self
    }

    fn taint_objects(&self) -> impl Iterator<Item = Json> {
        self.taints.iter().map(|taint| json!(taint))
    }

    pub fn keys(&self) -> OwnedKeys {
        OwnedKeys {
            labels: self.labels.keys().map(ToString::to_string).collect(),
            taints: self.taint_objects().map(|taint| taint_id(&taint)).collect(),
        }
    }

    /// Describes how `node` differs, and returns the patch that corrects it.
    pub fn compare(&self, node: &Json, owned: &OwnedKeys) -> (Vec<String>, Json) {
        let mut differences = Vec::new();
        let wanted_keys = self.keys();

        let labels = &node["metadata"]["labels"];
        let mut label_patch = json!({});
        for (key, value) in &self.labels {
            if labels[key.as_str()] != value.as_str() {
                differences.push(format!("the Node lacks the label {key}={value}"));
                label_patch[key.as_str()] = json!(value);
            }
        }
        for key in owned.labels.difference(&wanted_keys.labels) {
            if !labels[key].is_null() {
                differences.push(format!("the Node still has the label {key}"));
                label_patch[key] = Json::Null;
            }
        }

        let mut taints: Vec<_> = elements(&node["spec"]["taints"]).cloned().collect();
        for id in owned.taints.difference(&wanted_keys.taints) {
            if taints.extract_if(.., |taint| taint_id(taint) == *id).count() > 0 {
                differences.push(format!("the Node still has the taint {id}"));
            }
        }
        for wanted in self.taint_objects() {
            let id = taint_id(&wanted);
            let value = string_or_empty(&wanted["value"]);
            if !taints
                .iter()
                .any(|taint| taint_id(taint) == id && string_or_empty(&taint["value"]) == value)
            {
                let key = string_or_empty(&wanted["key"]);
                let key_and_value = if value.is_empty() {
                    key
                } else {
                    format!("{key}={value}")
                };
                let effect = string_or_empty(&wanted["effect"]);
                differences.push(format!("the Node lacks the taint {key_and_value}:{effect}"));
                taints.retain(|taint| taint_id(taint) != id);
                taints.push(wanted);
            }
        }

        // A patch replaces the whole list of taints. With the version, it fails if someone has changed the Node since.
        let metadata = json!({"labels": label_patch, "resourceVersion": node["metadata"]["resourceVersion"]});
        (differences, json!({"metadata": metadata, "spec": {"taints": taints}}))
    }

    /// Changes the Node, and records which labels and taints are joinwright's.
    pub async fn apply(&self, client: &HttpClient, node: &Json) -> Result<(), RequestError> {
        // The new keys are recorded first and the old ones forgotten last, so that an interruption loses none.
        let owned = self.record(client, node).await?;
        let (differences, patch) = self.compare(node, &owned);
        if !differences.is_empty() {
            let path = node_path(&string_or_empty(&node["metadata"]["name"]));
            client.patch(&path, &patch).await?.json::<Json>()?;
        }
        self.keys().save(client, node).await
    }

    /// Adds these labels and taints to the record, and returns it. The Node does not change.
    pub async fn record(&self, client: &HttpClient, node: &Json) -> Result<OwnedKeys, RequestError> {
        let recorded = OwnedKeys::get(client, node).await?;
        let mut owned = recorded.clone().unwrap_or_default();
        let keys = self.keys();
        owned.labels.extend(keys.labels);
        owned.taints.extend(keys.taints);
        if recorded.as_ref() != Some(&owned) {
            owned.save(client, node).await?;
        }
        Ok(owned)
    }
}

impl OwnedKeys {
    fn name(node: &Json) -> String {
        format!("joinwright-node-{}", string_or_empty(&node["metadata"]["name"]))
    }

    fn path(node: &Json) -> String {
        format!("/api/v1/namespaces/kube-system/configmaps/{}", Self::name(node))
    }

    /// Returns `None` if there is no record, or only that of an earlier Node of the same name.
    pub async fn get(client: &HttpClient, node: &Json) -> Result<Option<Self>, RequestError> {
        let config_map = get_object(client, &Self::path(node)).await?.unwrap_or_default();
        let is_for_this_node = config_map["metadata"]["ownerReferences"][0]["uid"] == node["metadata"]["uid"];
        Ok(is_for_this_node.then(|| Self::parse(&config_map)))
    }

    fn parse(config_map: &Json) -> Self {
        let lines = |key: &str| {
            string_or_empty(&config_map["data"][key])
                .lines()
                .map(str::to_owned)
                .collect()
        };
        Self {
            labels: lines("labels"),
            taints: lines("taints"),
        }
    }

    /// Writes the record. Its owner is the Node, so Kubernetes deletes it with the Node.
    async fn save(&self, client: &HttpClient, node: &Json) -> Result<(), RequestError> {
        let metadata = &node["metadata"];
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": metadata["name"], "uid": metadata["uid"]});
        let lines = |keys| joinwright_model::join(keys, "\n");
        let config_map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": Self::name(node), "ownerReferences": [owner]},
            "data": {"labels": lines(&self.labels), "taints": lines(&self.taints)},
        });
        let path = format!("{}?fieldManager=joinwright&force=true", Self::path(node));
        client.apply(&path, &config_map).await?.json::<Json>().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(labels: Json, taints: &[&str]) -> NodeSettings {
        NodeSettings {
            labels: serde_json::from_value(labels).unwrap(),
            taints: taints.iter().map(|taint| taint.parse().unwrap()).collect(),
        }
    }

    #[test]
    fn what_has_left_the_cluster_file_goes_and_what_others_have_set_stays() {
        let other_taint = json!({"key": "old", "effect": "NoExecute", "timeAdded": "2030-01-01T00:00:00Z"});
        let node = json!({
            "metadata": {"labels": {"old": "1", "kept": "1", "other": "1"}},
            "spec": {"taints": [
                {"key": "old", "effect": "NoSchedule"},
                other_taint,
                {"key": "kept", "value": "1", "effect": "NoSchedule"},
            ]},
        });
        let before = settings(
            json!({"old": "1", "kept": "1", "gone": "1"}),
            &["old:NoSchedule", "kept=1:NoSchedule"],
        );
        let (differences, patch) =
            settings(json!({"kept": "1", "new": ""}), &["kept=2:NoSchedule"]).compare(&node, &before.keys());

        assert_eq!(
            differences,
            [
                "the Node lacks the label new=",
                "the Node still has the label old",
                "the Node still has the taint old:NoSchedule",
                "the Node lacks the taint kept=2:NoSchedule",
            ]
        );
        assert_eq!(patch["metadata"]["labels"], json!({"new": "", "old": null}));
        let changed_taint = json!({"key": "kept", "value": "2", "effect": "NoSchedule"});
        assert_eq!(patch["spec"]["taints"], json!([other_taint, changed_taint]));
    }

    #[test]
    fn a_stored_record_is_read_whole() {
        let config_map = serde_json::from_str(include_str!("../../tests/stored/node-settings-1.json")).unwrap();
        let labels = json!({"node-role.kubernetes.io/control-plane": "", "node-role.kubernetes.io/etcd": ""});
        let expected = settings(labels, &["node-role.kubernetes.io/control-plane:NoSchedule"]);
        assert_eq!(OwnedKeys::parse(&config_map), expected.keys());
    }
}
