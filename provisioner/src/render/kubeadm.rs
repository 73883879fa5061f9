//! kubeadm's init and join configs.

use anyhow::Result;
use joinwright_model::labels::Taint;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::plan::{Kubelet, Plan};
use joinwright_model::versions::{Kubeadm, KubeadmApi};
use joinwright_model::{join, paths, ports};
use serde_json::{Value as Json, json};
use serde_yaml::{Mapping, Value as Yaml};

use super::Files;
use super::templates::NOTICE;
use crate::config::merge;
use crate::config::{Cluster, Node, arguments};
use crate::yaml::write;

const KUBELET_API: &str = "kubelet.config.k8s.io/v1beta1";
const KUBE_PROXY_API: &str = "kubeproxy.config.k8s.io/v1alpha1";
const WITHOUT_TOKEN: &str = "# `joinwright-agent bootstrap` fills in `discovery`. To run `kubeadm join` by hand, turn on\n\
                             # `kubernetes.bootstrapToken` in the cluster file.\n";

pub fn render(plan: &Plan, node: &Node, cluster: &Cluster, token: Option<&str>, files: &mut Files) -> Result<()> {
    let Some(join_path) = &plan.kubernetes.join_config else {
        return Ok(());
    };
    let (api, user, nothing) = (
        Kubeadm::of(plan.kubernetes.version).api,
        &cluster.kubeadm,
        Mapping::new(),
    );
    let patched = !node.kubelet_patch.is_empty();
    if patched {
        let patch = document(KUBELET_API, "KubeletConfiguration", json!({}), &node.kubelet_patch)?;
        files.private_config(
            &format!("{}/kubeletconfiguration+merge.yaml", paths::KUBEADM_PATCHES),
            file(&[patch]),
        )?;
    }
    let registration = registration(plan, api);
    let patches = patched.then(|| json!({"directory": paths::KUBEADM_PATCHES}));
    let own_api = json!({"advertiseAddress": plan.node.addresses.primary(), "bindPort": ports::API_SERVER});

    let discovery = match token {
        Some(token) => json!({"bootstrapToken": {
            "apiServerEndpoint": plan.kubernetes.endpoint,
            "token": token,
            "caCertHashes": [plan.kubernetes.ca_hash],
        }}),
        // `kubeadm config validate` wants a file that exists.
        None => json!({"file": {"kubeConfigPath": "/dev/null"}}),
    };
    let joining = json!({
        "discovery": discovery,
        "controlPlane": plan.node.roles.has(Role::ControlPlane).then(|| json!({"localAPIEndpoint": own_api})),
        "nodeRegistration": registration,
        "patches": patches,
        "skipPhases": unless_empty(&user.skip_in_join),
    });
    let mut joining = document(api.as_str(), "JoinConfiguration", joining, &nothing)?;
    if token.is_none() {
        joining.insert_str(0, WITHOUT_TOKEN);
    }
    files.private_config(join_path.as_str(), file(&[joining]))?;

    if !plan.node.roles.has(Role::ControlPlane) {
        return Ok(());
    }
    let mut documents = vec![
        document(
            api.as_str(),
            "ClusterConfiguration",
            cluster_settings(plan, cluster),
            &user.cluster,
        )?,
        document(
            KUBELET_API,
            "KubeletConfiguration",
            json!({"cgroupDriver": Kubelet::default().cgroup_driver}),
            &user.kubelet,
        )?,
    ];
    if !user.kube_proxy.is_empty() {
        documents.push(document(
            KUBE_PROXY_API,
            "KubeProxyConfiguration",
            json!({}),
            &user.kube_proxy,
        )?);
    }
    files.private_config(paths::KUBEADM_SETTINGS, file(&documents))?;

    let Some(init_path) = &plan.kubernetes.init_config else {
        return Ok(());
    };
    // kubeadm always makes a token, and without an entry one that lasts a day. So it gets a random one that expires at once.
    let ttl = if token.is_some() { "24h" } else { "1s" };
    let init = json!({
        "bootstrapTokens": [{"token": token, "ttl": ttl, "description": "Made by joinwright"}],
        "localAPIEndpoint": own_api,
        "nodeRegistration": registration,
        "patches": patches,
        "skipPhases": unless_empty(&user.skip_in_init),
    });
    documents.insert(0, document(api.as_str(), "InitConfiguration", init, &nothing)?);
    files.private_config(init_path.as_str(), file(&documents))
}

fn unless_empty(items: &std::collections::BTreeSet<String>) -> Option<Json> {
    (!items.is_empty()).then(|| json!(items))
}

fn registration(plan: &Plan, api: KubeadmApi) -> Json {
    let labels = plan.labels.iter().filter(|(key, _)| key.kubelet_may_set());
    let labels = join(labels.map(|(key, value)| format!("{key}={value}")), ",");
    // Left to itself, the kubelet follows the host name and the default route, and both can change.
    let flags = [
        ("hostname-override", plan.node.name.to_string()),
        ("node-ip", plan.node.addresses.to_string()),
        ("node-labels", labels),
    ];
    let flags = flags
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.to_owned(), value));
    let taint = |Taint { key, value, effect }: &Taint| json!({"key": key, "value": Some(value).filter(|value| !value.as_str().is_empty()), "effect": effect});
    // Always given: without the key, kubeadm would taint a control plane that is a worker too.
    let taints: Vec<_> = plan.taints.iter().map(taint).collect();
    json!({"name": plan.node.name, "kubeletExtraArgs": arguments(api, flags), "taints": taints})
}

fn cluster_settings(plan: &Plan, cluster: &Cluster) -> Json {
    let tls = &plan.etcd.client;
    let external =
        json!({"endpoints": plan.etcd.endpoints, "caFile": tls.ca, "certFile": tls.cert, "keyFile": tls.key});
    // `kubeadm upgrade` does not know which phases `kubeadm init` skipped, and would install these.
    let disabled = |addon: &str| {
        let can_be_disabled = Kubeadm::of(plan.kubernetes.version).api == KubeadmApi::V1beta4;
        (can_be_disabled && cluster.kubeadm.skips_addon(addon)).then(|| json!({"disabled": true}))
    };
    json!({
        "dns": disabled("coredns"),
        "proxy": disabled("kube-proxy"),
        "clusterName": plan.cluster,
        "kubernetesVersion": format!("v{}", plan.kubernetes.version),
        "controlPlaneEndpoint": plan.kubernetes.endpoint,
        "imageRepository": plan.kubernetes.image_repository,
        "networking": {
            "podSubnet": plan.network.pod_subnets.to_string(),
            "serviceSubnet": plan.network.service_subnets.to_string(),
        },
        "apiServer": unless_empty(&cluster.extra_sans).map(|names| json!({"certSANs": names})),
        "etcd": (plan.etcd.mode != EtcdMode::Stacked).then(|| json!({"external": external})),
    })
}

fn document(api_version: &str, kind: &str, ours: Json, users: &Mapping) -> Result<String> {
    let mut body = serde_yaml::to_value(ours)?;
    merge(&mut body, &Yaml::Mapping(users.clone()));
    let mut whole = Mapping::from_iter([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    if let Yaml::Mapping(fields) = tidy(body) {
        whole.extend(fields);
    }
    Ok(write::document(&Yaml::Mapping(whole)))
}

/// Sorts keys, and drops those without a value.
fn tidy(value: Yaml) -> Yaml {
    match value {
        Yaml::Mapping(map) => {
            let mut fields: Vec<_> = map.into_iter().filter(|(_, value)| !value.is_null()).collect();
            fields.sort_by(|a, b| a.0.as_str().cmp(&b.0.as_str()));
            Yaml::Mapping(fields.into_iter().map(|(key, value)| (key, tidy(value))).collect())
        }
        Yaml::Sequence(list) => list.into_iter().map(tidy).collect(),
        other => other,
    }
}

fn file(documents: &[String]) -> String {
    format!("# {NOTICE}\n{}", documents.join("---\n"))
}
