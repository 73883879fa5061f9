//! Renders kubeadm's configs for `kubeadm init` and `kubeadm join`, with the cluster file's settings merged in.

use std::collections::BTreeSet;

use anyhow::Result;
use joinwright_model::labels::Taint;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::plan::{Kubelet, Plan};
use joinwright_model::versions::{KubeadmApi, KubeadmRelease};
use joinwright_model::{join, paths, ports};
use serde_json::{Value as Json, json};
use serde_yaml::{Mapping, Value as Yaml};

use super::bundle::BundleFiles;
use super::templates::GENERATED_FILE_NOTICE;
use crate::config::{Cluster, Node, build_extra_args, merge_settings};
use crate::yaml::write;

const KUBELET_API: &str = "kubelet.config.k8s.io/v1beta1";
const KUBE_PROXY_API: &str = "kubeproxy.config.k8s.io/v1alpha1";
const NO_TOKEN_COMMENT: &str = "\
    # `joinwright-agent bootstrap` fills in `discovery`. To run `kubeadm join` by hand, turn on\n\
    # `kubernetes.bootstrapToken` in the cluster file.\n";

/// Adds kubeadm's configs, if the node is a Kubernetes node.
///
/// Every such node gets a join config. A control plane also gets the cluster-wide settings. The control plane that runs
/// `kubeadm init` gets an init config too.
///
/// `plan` is what the bundle says about its node and the cluster. `token` is the bootstrap token, if there is one.
pub fn render(plan: &Plan, node: &Node, cluster: &Cluster, token: Option<&str>, files: &mut BundleFiles) -> Result<()> {
    let Some(join_path) = &plan.kubernetes.join_config else {
        return Ok(());
    };
    let documents = KubeadmDocuments {
        plan,
        node,
        cluster,
        token,
        api: KubeadmRelease::for_version(plan.kubernetes.version).api,
    };

    if documents.has_kubelet_patch() {
        files.add_private_config(paths::KUBELET_PATCH, file_text(&[documents.kubelet_patch()?]))?;
    }
    files.add_private_config(join_path.as_str(), file_text(&[documents.join_configuration()?]))?;

    if plan.node.roles.has(Role::ControlPlane) {
        let cluster_wide = documents.cluster_wide_configurations()?;
        let mut for_phases = vec![documents.init_configuration_for_phases()?];
        for_phases.extend(cluster_wide.clone());
        files.add_private_config(paths::KUBEADM_SETTINGS, file_text(&for_phases))?;

        if let Some(init_path) = &plan.kubernetes.init_config {
            let mut for_init = vec![documents.init_configuration()?];
            for_init.extend(cluster_wide);
            files.add_private_config(init_path.as_str(), file_text(&for_init))?;
        }
    } else {
        files.add_private_config(
            paths::KUBEADM_SETTINGS,
            file_text(&[documents.kubelet_configuration()?]),
        )?;
    }
    Ok(())
}

/// Builds the YAML documents for one node. A field whose value is `None` or null is left out of its document.
struct KubeadmDocuments<'a> {
    plan: &'a Plan,
    node: &'a Node,
    cluster: &'a Cluster,
    token: Option<&'a str>,
    api: KubeadmApi,
}

impl KubeadmDocuments<'_> {
    fn init_configuration(&self) -> Result<String> {
        // `kubeadm init` always creates a bootstrap token, which by default lasts a day. If the cluster file asks for
        // no token, kubeadm is told to create a random token that expires after a second.
        let ttl = if self.token.is_some() { "24h" } else { "1s" };
        let fields = json!({
            "bootstrapTokens": [{"token": self.token, "ttl": ttl, "description": "Made by joinwright"}],
            "localAPIEndpoint": self.local_api_endpoint(),
            "nodeRegistration": self.node_registration(),
            "patches": self.patches(),
            "skipPhases": non_empty(&self.cluster.kubeadm.skipped_init_phases),
        });
        document(self.api.as_str(), "InitConfiguration", fields, &Mapping::new())
    }

    /// The InitConfiguration for single phases of `kubeadm init` on a running control plane.
    ///
    /// Without one, kubeadm takes the node's address from the default route. It puts that address in certificates, and
    /// recent releases also connect to the API server there.
    fn init_configuration_for_phases(&self) -> Result<String> {
        let fields = json!({
            "localAPIEndpoint": self.local_api_endpoint(),
            "nodeRegistration": {"name": self.plan.node.name},
        });
        document(self.api.as_str(), "InitConfiguration", fields, &Mapping::new())
    }

    fn join_configuration(&self) -> Result<String> {
        let discovery = match self.token {
            Some(token) => json!({"bootstrapToken": {
                "apiServerEndpoint": self.plan.kubernetes.endpoint,
                "token": token,
                "caCertHashes": [self.plan.kubernetes.ca_hash],
            }}),
            // joinwright-agent replaces this before it joins. The path is /dev/null because `kubeadm config validate`
            // needs a file that exists.
            None => json!({"file": {"kubeConfigPath": "/dev/null"}}),
        };
        let mut fields = json!({
            "discovery": discovery,
            "nodeRegistration": self.node_registration(),
            "patches": self.patches(),
            "skipPhases": non_empty(&self.cluster.kubeadm.skipped_join_phases),
        });
        if self.plan.node.roles.has(Role::ControlPlane) {
            fields["controlPlane"] = json!({"localAPIEndpoint": self.local_api_endpoint()});
        }

        let mut text = document(self.api.as_str(), "JoinConfiguration", fields, &Mapping::new())?;
        if self.token.is_none() && self.plan.own_pool.is_none() {
            text.insert_str(0, NO_TOKEN_COMMENT);
        }
        Ok(text)
    }

    /// The ClusterConfiguration, the KubeletConfiguration and, if the cluster file has one, the KubeProxyConfiguration.
    fn cluster_wide_configurations(&self) -> Result<Vec<String>> {
        let overrides = &self.cluster.kubeadm;
        let cluster_fields = self.cluster_configuration_fields();
        let mut documents = vec![
            document(
                self.api.as_str(),
                "ClusterConfiguration",
                cluster_fields,
                &overrides.cluster_configuration,
            )?,
            self.kubelet_configuration()?,
        ];
        if !overrides.kube_proxy.is_empty() {
            let kube_proxy = document(
                KUBE_PROXY_API,
                "KubeProxyConfiguration",
                json!({}),
                &overrides.kube_proxy,
            )?;
            documents.push(kube_proxy);
        }
        Ok(documents)
    }

    /// The kubelet's settings that all nodes share.
    fn kubelet_configuration(&self) -> Result<String> {
        let fields = json!({"cgroupDriver": Kubelet::default().cgroup_driver});
        document(
            KUBELET_API,
            "KubeletConfiguration",
            fields,
            &self.cluster.kubeadm.kubelet,
        )
    }

    fn cluster_configuration_fields(&self) -> Json {
        let plan = self.plan;
        let mut fields = json!({
            "clusterName": plan.cluster,
            "kubernetesVersion": format!("v{}", plan.kubernetes.version),
            "controlPlaneEndpoint": plan.kubernetes.endpoint,
            "imageRepository": plan.kubernetes.image_repository,
            "networking": {
                "podSubnet": plan.network.pod_subnets.to_string(),
                "serviceSubnet": plan.network.service_subnets.to_string(),
            },
        });
        if !self.cluster.extra_sans.is_empty() {
            fields["apiServer"] = json!({"certSANs": self.cluster.extra_sans});
        }
        if plan.etcd.mode != EtcdMode::Stacked {
            let tls = &plan.etcd.client;
            fields["etcd"] = json!({"external": {
                "endpoints": plan.etcd.endpoints,
                "caFile": tls.ca,
                "certFile": tls.cert,
                "keyFile": tls.key,
            }});
        }

        // Mark skipped add-ons as disabled, which only v1beta4 can do. Otherwise `kubeadm upgrade` would install them,
        // because it does not know which phases `kubeadm init` skipped.
        if self.api == KubeadmApi::V1beta4 {
            if self.cluster.kubeadm.skips_addon("coredns") {
                fields["dns"] = json!({"disabled": true});
            }
            if self.cluster.kubeadm.skips_addon("kube-proxy") {
                fields["proxy"] = json!({"disabled": true});
            }
        }
        fields
    }

    /// Whether the node has kubelet settings of its own, which kubeadm applies as a patch.
    fn has_kubelet_patch(&self) -> bool {
        !self.node.kubelet_patch.is_empty()
    }

    fn kubelet_patch(&self) -> Result<String> {
        document(KUBELET_API, "KubeletConfiguration", json!({}), &self.node.kubelet_patch)
    }

    fn patches(&self) -> Json {
        if self.has_kubelet_patch() {
            json!({"directory": paths::KUBEADM_PATCHES})
        } else {
            Json::Null
        }
    }

    fn local_api_endpoint(&self) -> Json {
        json!({"advertiseAddress": self.plan.node.addresses.primary(), "bindPort": ports::API_SERVER})
    }

    fn node_registration(&self) -> Json {
        let node = &self.plan.node;
        // Pin the node's name and address. By default the kubelet takes them from the host name and the default route,
        // and both of those can change.
        let mut kubelet_flags = vec![
            ("hostname-override".to_owned(), node.name.to_string()),
            ("node-ip".to_owned(), node.addresses.to_string()),
        ];
        let allowed_labels = self.plan.labels.iter().filter(|(key, _)| key.kubelet_may_set());
        let labels = join(allowed_labels.map(|(key, value)| format!("{key}={value}")), ",");
        if !labels.is_empty() {
            kubelet_flags.push(("node-labels".to_owned(), labels));
        }
        kubelet_flags.extend(self.plan.kubernetes.kubelet_extra_args.clone());

        // An empty list is written too. Without the key, kubeadm would taint a control plane that is also a worker.
        let taints: Vec<_> = self.plan.taints.iter().map(taint_fields).collect();
        json!({
            "name": node.name,
            "ignorePreflightErrors": non_empty(&self.plan.ignored_preflight_errors()),
            "kubeletExtraArgs": build_extra_args(self.api, kubelet_flags),
            "taints": taints,
        })
    }
}

fn taint_fields(taint: &Taint) -> Json {
    let mut fields = json!({"key": taint.key, "effect": taint.effect});
    if !taint.value.as_str().is_empty() {
        fields["value"] = json!(taint.value);
    }
    fields
}

fn non_empty<T>(items: &BTreeSet<T>) -> Option<&BTreeSet<T>> {
    if items.is_empty() { None } else { Some(items) }
}

/// Writes one YAML document: `fields`, with the cluster file's `overrides` merged over them.
fn document(api_version: &str, kind: &str, fields: Json, overrides: &Mapping) -> Result<String> {
    let mut body = serde_yaml::to_value(fields)?;
    merge_settings(&mut body, &Yaml::Mapping(overrides.clone()));

    let mut document = Mapping::from_iter([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    if let Yaml::Mapping(body) = sort_and_drop_nulls(body) {
        document.extend(body);
    }
    Ok(write::format_document(&Yaml::Mapping(document)))
}

/// Sorts the keys of every map in `value`, and drops the keys whose value is null.
fn sort_and_drop_nulls(value: Yaml) -> Yaml {
    match value {
        Yaml::Mapping(map) => {
            let mut fields: Vec<_> = map
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key, sort_and_drop_nulls(value)))
                .collect();
            fields.sort_by(|(a, _), (b, _)| a.as_str().cmp(&b.as_str()));
            Yaml::Mapping(fields.into_iter().collect())
        }
        Yaml::Sequence(list) => list.into_iter().map(sort_and_drop_nulls).collect(),
        other => other,
    }
}

/// Joins YAML documents into the text of one file.
fn file_text(documents: &[String]) -> String {
    format!("# {GENERATED_FILE_NOTICE}\n{}", documents.join("---\n"))
}
