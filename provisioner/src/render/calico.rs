//! Renders Calico's settings for the CNI `calico-etcd`, with which Calico keeps its state in the cluster's etcd.

use anyhow::Result;
use joinwright_model::cni::CniName;
use joinwright_model::net::Family;
use joinwright_model::plan::Plan;
use joinwright_model::{join, paths};
use serde_json::{Value as Json, json};

use super::bundle::BundleFiles;
use super::templates::Templates;

/// Adds calico-node's environment file and the CNI config, on a Kubernetes node that uses `calico-etcd`.
pub fn render(plan: &Plan, templates: &Templates, files: &mut BundleFiles) -> Result<()> {
    if plan.network.cni.name != CniName::CalicoEtcd || !plan.node.roles.runs_kubelet() {
        return Ok(());
    }
    let values = json!({
        "endpoints": join(&plan.etcd.endpoints, ","),
        "tls": plan.etcd.client,
        "name": plan.node.name,
        "encapsulation": plan.network.cni.encapsulation,
        "v4": address_and_pod_subnet(plan, Family::V4),
        "v6": address_and_pod_subnet(plan, Family::V6),
    });
    files.add_config(paths::CALICO_ENV, templates.render("calico.env", &values)?)?;
    files.add_config(paths::CALICO_CNI, format!("{:#}\n", cni_config(plan)))
}

/// Returns the node's address and the pod subnet in this IP family, or `None` if the cluster does not use the family.
fn address_and_pod_subnet(plan: &Plan, family: Family) -> Option<Json> {
    let address = plan.node.addresses.get(family)?;
    let pod_subnet = plan.network.pod_subnets.get(family)?;
    Some(json!({"address": address, "pods": pod_subnet}))
}

/// The CNI network config: Calico's plugin, and `portmap` for host ports.
fn cni_config(plan: &Plan) -> Json {
    let tls = &plan.etcd.client;
    let has_ipv4 = address_and_pod_subnet(plan, Family::V4).is_some();
    let has_ipv6 = address_and_pod_subnet(plan, Family::V6).is_some();
    let mut calico = json!({
        "type": "calico",
        "datastore_type": "etcdv3",
        "etcd_endpoints": join(&plan.etcd.endpoints, ","),
        "etcd_ca_cert_file": tls.ca,
        "etcd_cert_file": tls.cert,
        "etcd_key_file": tls.key,
        "nodename": plan.node.name,
        "mtu": plan.network.cni.mtu,
        "ipam": {"type": "calico-ipam", "assign_ipv4": has_ipv4.to_string(), "assign_ipv6": has_ipv6.to_string()},
        "policy": {"type": "k8s"},
        "kubernetes": {"kubeconfig": "/etc/cni/net.d/calico-kubeconfig"},
    });
    if let Some(fields) = calico.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }

    let portmap = json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}});
    let mut config = json!({"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [calico, portmap]});
    config.sort_all_objects();
    config
}
