//! Works out which keys of the cluster file caused the differences between a node's old and new kubeadm configs.
//!
//! A node's `Plan` holds its settings, but has only a digest (a short hash) of each group of kubeadm settings.
//!
//! A config is compared field by field. A field is named by its document's kind and its path, as in
//! `ClusterConfiguration.apiServer.extraArgs.audit-log-maxage`.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::plan::Plan;
use joinwright_model::versions::KubeadmRelease;
use serde::Deserialize;
use serde_json::Value;

use super::node_changes::{NodeChanges, changed_digest};
use crate::output::file_change::FileChange;

const CLUSTER_KEY: &str = "kubeadm.clusterConfiguration";
const KUBELET_KEY: &str = "kubeadm.kubeletConfiguration";
const KUBE_PROXY_KEY: &str = "kubeadm.kubeProxyConfiguration";
const SKIP_PHASES_KEY: &str = "kubeadm.skipPhases";

/// The name of the digest that covers `KUBELET_KEY`, `KUBE_PROXY_KEY` and `SKIP_PHASES_KEY` together.
const SHARED_DIGEST: &str = "kubeadm";

/// The fields of the ClusterConfiguration that are copied from the plan. `super::plan` explains their changes.
const CLUSTER_FIELDS_FROM_PLAN: &[&str] = &[
    "controlPlaneEndpoint",
    "etcd.external",
    "imageRepository",
    "kubernetesVersion",
    "networking.podSubnet",
    "networking.serviceSubnet",
];

/// The fields of the ClusterConfiguration that `kubernetes.extraSANs` or `kubeadm.skipPhases` can set too.
const CLUSTER_FIELDS_WITH_TWO_SOURCES: &[&str] = &["apiServer.certSANs", "dns.disabled", "proxy.disabled"];

/// The fields of InitConfiguration and JoinConfiguration that are copied from the plan, and `patches`, which only
/// points to the kubelet's patch.
const NODE_FIELDS_EXPLAINED_ELSEWHERE: &[&str] = &[
    "controlPlane.localAPIEndpoint.advertiseAddress",
    "localAPIEndpoint.advertiseAddress",
    "nodeRegistration.kubeletExtraArgs.node-ip",
    "nodeRegistration.kubeletExtraArgs.node-labels",
    "nodeRegistration.taints",
    "patches",
];

/// The values of each field, by its name. A flag in `extraArgs` has several values if it is repeated.
type Fields = BTreeMap<String, Vec<Value>>;

/// Whether `key` is a kubeadm setting that applies to every Kubernetes node. `SHARED_DIGEST` covers these settings.
pub fn is_shared_by_all_nodes(key: &str) -> bool {
    is_within_any(key, &[KUBELET_KEY, KUBE_PROXY_KEY, SKIP_PHASES_KEY])
}

/// Compares a node's old and new kubeadm configs. Each `explain_` method adds to `changes` the keys that it finds to
/// have caused a difference, and returns whether the whole difference is accounted for.
pub struct KubeadmComparison<'a> {
    pub old: &'a Plan,
    pub new: &'a Plan,
    /// Whether `kubernetes.bootstrapToken` was turned on or off.
    pub token_setting_changed: bool,
}

impl KubeadmComparison<'_> {
    /// Explains the difference in a config for `kubeadm init` or `kubeadm join`, or in the file with the cluster-wide
    /// settings.
    pub fn explain_config(&self, change: &FileChange, changes: &mut NodeChanges) -> bool {
        // The two versions cannot be compared if either is missing, or if only one is for `kubeadm init`, which only
        // the cluster's first control plane (the founder) runs.
        if change.old.is_none() || change.new.is_none() || self.old.is_founder() != self.new.is_founder() {
            return false;
        }
        let Some(fields) = changed_fields(change) else {
            return false;
        };
        // The fields exclude `apiVersion`, so a new API version can explain a file in which no field changed.
        if fields.is_empty() {
            return self.api_version_changed();
        }

        let mut is_explained = true;
        for field in &fields {
            is_explained &= self.explain_field(field, changes);
        }
        is_explained
    }

    /// Explains the difference in the patch that holds a node's own `kubeletConfiguration`.
    pub fn explain_kubelet_patch(&self, change: &FileChange, changes: &mut NodeChanges) -> bool {
        let fields = changed_fields(change).unwrap_or_default();
        for field in &fields {
            changes.add_setting(&field.replacen("KubeletConfiguration", "kubeletConfiguration", 1));
        }
        !fields.is_empty()
    }

    fn explain_field(&self, field: &str, changes: &mut NodeChanges) -> bool {
        let Some((kind, path)) = field.split_once('.') else {
            return false;
        };
        // A setting is named only if its digest changed too. If not, the difference comes from a joinwright release
        // that renders the field differently.
        let mut add_if_digest_changed = |digest_key: &str, key: &str| {
            let is_confirmed = self.digest_changed(digest_key);
            if is_confirmed {
                changes.add_setting(key);
            }
            is_confirmed
        };
        match kind {
            "ClusterConfiguration" if is_within_any(path, CLUSTER_FIELDS_FROM_PLAN) => true,
            "ClusterConfiguration" if is_within_any(path, CLUSTER_FIELDS_WITH_TWO_SOURCES) => {
                let other_source_changed =
                    self.digest_changed("kubernetes.extraSANs") || self.digest_changed(SHARED_DIGEST);
                other_source_changed && !self.digest_changed(CLUSTER_KEY)
            }
            "ClusterConfiguration" => add_if_digest_changed(CLUSTER_KEY, &format!("{CLUSTER_KEY}.{path}")),
            "KubeletConfiguration" => add_if_digest_changed(SHARED_DIGEST, &format!("{KUBELET_KEY}.{path}")),
            "KubeProxyConfiguration" => add_if_digest_changed(SHARED_DIGEST, &format!("{KUBE_PROXY_KEY}.{path}")),
            _ if path == "skipPhases" => add_if_digest_changed(SHARED_DIGEST, SKIP_PHASES_KEY),
            // `super::plan` names the key, which is `kubeadm.ignorePreflightErrors` or `agent.waive`.
            _ if path == "nodeRegistration.ignorePreflightErrors" => {
                self.old.kubernetes.ignore_preflight_errors != self.new.kubernetes.ignore_preflight_errors
                    || self.old.agent.waive != self.new.agent.waive
            }
            _ if is_within_any(path, &["nodeRegistration.kubeletExtraArgs"])
                && self.old.kubernetes.kubelet_extra_args != self.new.kubernetes.kubelet_extra_args =>
            {
                true
            }
            _ if is_within_any(path, &["bootstrapTokens", "discovery"]) => self.token_setting_changed,
            _ => is_within_any(path, NODE_FIELDS_EXPLAINED_ELSEWHERE),
        }
    }

    fn digest_changed(&self, key: &str) -> bool {
        changed_digest(key, self.old, self.new).is_some()
    }

    fn api_version_changed(&self) -> bool {
        KubeadmRelease::for_version(self.old.kubernetes.version).api
            != KubeadmRelease::for_version(self.new.kubernetes.version).api
    }
}

/// Whether the dotted `path` is one of `parents`, or lies below one.
fn is_within_any(path: &str, parents: &[&str]) -> bool {
    parents
        .iter()
        .filter_map(|parent| path.strip_prefix(parent))
        .any(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The names of the fields that differ between the old and the new file. `None` if either cannot be parsed.
fn changed_fields(change: &FileChange) -> Option<BTreeSet<String>> {
    let old = parse_fields(&change.old_text())?;
    let new = parse_fields(&change.new_text())?;
    let names = old.keys().chain(new.keys());
    Some(names.filter(|name| old.get(*name) != new.get(*name)).cloned().collect())
}

/// Parses the fields of every document in a file, except `apiVersion` and `kind`.
fn parse_fields(text: &str) -> Option<Fields> {
    let mut fields = Fields::new();
    if text.is_empty() {
        return Some(fields);
    }
    for document in serde_yaml::Deserializer::from_str(text) {
        let mut document = serde_json::Map::deserialize(document).ok()?;
        document.remove("apiVersion");
        let kind = document.remove("kind")?;
        add_fields(kind.as_str()?, Value::Object(document), &mut fields);
    }
    Some(fields)
}

/// Adds `value` under `name`. A map or a list of flags is split into its fields. Any other value is added as one field.
fn add_fields(name: &str, value: Value, fields: &mut Fields) {
    let is_flag_list = name.ends_with(".extraArgs") || name.ends_with(".kubeletExtraArgs");
    match value {
        Value::Object(map) => {
            for (key, value) in map {
                add_fields(&format!("{name}.{key}"), value, fields);
            }
        }
        // v1beta4 has a list of flags where v1beta3 has a map. Both give the same fields here.
        Value::Array(flags) if is_flag_list => {
            for mut flag in flags {
                let flag_name = format!("{name}.{}", flag["name"].as_str().unwrap_or_default());
                add_fields(
                    &flag_name,
                    flag.get_mut("value").map(Value::take).unwrap_or_default(),
                    fields,
                );
            }
        }
        other => fields.entry(name.to_owned()).or_default().push(other),
    }
}
