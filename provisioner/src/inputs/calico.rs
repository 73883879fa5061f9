//! Recognises the manifest of Calico's operator, and renders the Installation that configures it.

use joinwright_model::InvalidValue;
use joinwright_model::cni::Encapsulation;
use joinwright_model::net::{Family, HasFamily};
use joinwright_model::plan::KubeProxyMode;
use serde_json::json;

use super::objects::{Object, is_named};
use crate::config::Cluster;

/// Fails unless the objects install the operator, and leave the Installation to joinwright.
pub fn require_operator(objects: &[&mut Object]) -> Result<(), InvalidValue> {
    if !objects
        .iter()
        .any(|object| is_named(object, "Deployment", "tigera-operator"))
    {
        return Err(InvalidValue::new(
            "this manifest is not shaped like Calico's tigera-operator.yaml: it has no Deployment tigera-operator",
            "Use the operator's manifest. To apply another as it is, such as calico.yaml, list it under `addons` \
             instead.",
        ));
    }
    if objects.iter().any(|object| object["kind"] == "Installation") {
        return Err(InvalidValue::new(
            "this manifest has an Installation, which joinwright renders from the cluster file",
            "Leave it out. To set more of its fields, list an Installation with only those under `addons`.",
        ));
    }
    Ok(())
}

/// Fails if `object` is an Installation that would override the cluster file, as Calico's custom-resources.yaml does.
pub fn require_no_rendered_field(object: &Object) -> Result<(), InvalidValue> {
    const FIELDS: [&str; 6] = [
        "ipPools",
        "bgp",
        "mtu",
        "nodeAddressAutodetectionV4",
        "nodeAddressAutodetectionV6",
        "linuxDataplane",
    ];
    let network = &object["spec"]["calicoNetwork"];
    match FIELDS.iter().find(|field| !network[field].is_null()) {
        Some(field) if object["kind"] == "Installation" => Err(InvalidValue::new(
            format!("this Installation sets spec.calicoNetwork.{field}, which follows from the cluster file"),
            "Remove that field. To configure Calico yourself, remove `install` and `manifest` from `network.cni`, and \
             list all its manifests under `addons`.",
        )),
        _ => Ok(()),
    }
}

/// Returns the Installation for the cluster.
pub fn installation(cluster: &Cluster) -> Object {
    let cni = cluster.network.cni;
    let mut network = json!({
        // With VXLAN, Felix programs the routes. The operator would still run BGP, whose port is not open.
        "bgp": if cni.encapsulation == Encapsulation::Vxlan { "Disabled" } else { "Enabled" },
    });

    let mut pools = Vec::new();
    for subnet in cluster.network.pod_subnets.iter() {
        let family = subnet.family();
        // The cross-subnet modes are not used, because a firewall has to forward the packets that they leave bare.
        let encapsulation = match (cni.encapsulation, family) {
            (Encapsulation::Vxlan, _) => "VXLAN",
            (Encapsulation::Ipip, Family::V4) => "IPIP",
            _ => "None",
        };
        pools.push(json!({
            "name": format!("default-{}-ippool", family.as_str().to_lowercase()),
            "cidr": subnet,
            "encapsulation": encapsulation,
            "natOutgoing": "Enabled",
        }));
        let autodetection = match family {
            Family::V4 => "nodeAddressAutodetectionV4",
            Family::V6 => "nodeAddressAutodetectionV6",
        };
        network[autodetection] = json!({"kubernetes": "NodeInternalIP"});
    }
    network["ipPools"] = pools.into();
    if let Some(mtu) = cni.mtu {
        network["mtu"] = mtu.into();
    }
    if cluster.kubeadm.kube_proxy_mode() == Some(KubeProxyMode::Nftables) {
        network["linuxDataplane"] = "Nftables".into();
    }

    let installation = json!({
        "apiVersion": "operator.tigera.io/v1",
        "kind": "Installation",
        "metadata": {"name": "default"},
        "spec": {"calicoNetwork": network},
    });
    // Any JSON is valid YAML.
    serde_yaml::to_value(installation).unwrap_or_default()
}
