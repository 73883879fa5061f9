//! Renders the Helm values with which Cilium agrees with the cluster file.

use std::path::Path;

use anyhow::Result;
use joinwright_model::cni::Encapsulation;
use joinwright_model::net::{Family, HasFamily};
use serde_json::json;

use crate::config::{CILIUM_CHART, CILIUM_RELEASE, Cluster};
use crate::render::templates::GENERATED_FILE_NOTICE;
use crate::yaml::write;

/// Returns the text of the values file.
pub fn render_values(cluster: &Cluster) -> Result<String> {
    let network = &cluster.network;
    let has_family = |family| network.pod_subnets.get(family).is_some();
    let mut values = json!({
        // The default takes the pods' addresses from 10.0.0.0/8, whatever the pod subnet is.
        "ipam": {"mode": "kubernetes"},
        "ipv4": {"enabled": has_family(Family::V4)},
        "ipv6": {"enabled": has_family(Family::V6)},
    });

    let underlay = if has_family(Family::V4) { Family::V4 } else { Family::V6 };
    if network.cni.encapsulation == Encapsulation::None {
        values["routingMode"] = "native".into();
        values["autoDirectNodeRoutes"] = true.into();
        for subnet in network.pod_subnets.iter() {
            values[format!("{}NativeRoutingCIDR", subnet.family().as_str().to_lowercase())] = json!(subnet);
        }
    } else {
        values["routingMode"] = "tunnel".into();
        values["tunnelProtocol"] = network.cni.encapsulation.as_str().into();
        values["underlayProtocol"] = underlay.as_str().to_lowercase().into();
    }
    // Cilium's MTU is that of the network between the nodes.
    if let Some(mtu) = network.cni.required_node_mtu(underlay) {
        values["MTU"] = mtu.into();
    }
    if !cluster.kubeadm.runs_kube_proxy() {
        values["kubeProxyReplacement"] = true.into();
        values["k8sServiceHost"] = cluster.endpoint.host.to_string().into();
        values["k8sServicePort"] = cluster.endpoint.port.into();
    }
    // The operator's two replicas need a node each.
    if cluster
        .nodes
        .iter()
        .filter(|node| node.identity.roles.runs_kubelet())
        .count()
        == 1
    {
        values["operator"] = json!({"replicas": 1});
    }

    let document = write::format_document(&serde_yaml::to_value(values)?);
    Ok(format!("# {GENERATED_FILE_NOTICE}\n{document}"))
}

/// Tells the user how to install Cilium with the values file at `path`.
pub fn install_note(path: &Path) -> String {
    let path = path.display().to_string();
    format!(
        "Once the nodes have joined, install Cilium with: helm upgrade --install cilium {CILIUM_CHART} --version \
         {CILIUM_RELEASE} --namespace kube-system --values {}",
        shlex::try_quote(&path).unwrap_or_default()
    )
}
