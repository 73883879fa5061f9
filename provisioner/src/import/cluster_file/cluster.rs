//! Completes the imported settings that apply to the whole cluster: fills in those that no input file gave, and removes
//! those that do not apply or cannot be used.

use joinwright_model::cni::CniName;
use joinwright_model::names::ClusterName;
use joinwright_model::net::EtcdUrl;
use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::text_file::FileLocation;
use joinwright_model::versions::Version;
use serde_yaml::Value as Yaml;

use super::settings::Settings;
use crate::import::findings::{ASSUMED, Findings, KUBEADM_CONFIG};
use crate::import::state::Hosts;
use crate::import::state::keys::{
    HAS_CLUSTER_CONFIGURATION, HAS_UNIMPORTED_API_SERVER_FLAGS, IS_ETCD_MEMBER, USES_V1BETA3,
};
use crate::limits::MAX_NODES_WITHOUT_SUBNETS;

/// The first minor release whose kubeadm refuses v1beta3.
const V1BETA3_REMOVED_IN: u32 = 37;

/// The keys that apply only with `etcd.mode: external`.
const EXTERNAL_ETCD_KEYS: [&str; 4] = ["etcd.endpoints", "etcd.caFile", "etcd.certFile", "etcd.keyFile"];

/// Decides `etcd.mode`, removes the etcd settings that do not apply in that mode, and returns the mode.
///
/// `token_hint` tells the user where to find `etcd.token`. It is shown if the token is needed and missing.
pub fn complete_etcd(cluster: &mut Settings, hosts: &Hosts, token_hint: &str, findings: &mut Findings) -> String {
    // Importing a member's own files sets the mode. So if the mode is still unset, any members are known only from an
    // Ansible inventory.
    if hosts.all.iter().any(|host| host.values.contains(IS_ETCD_MEMBER)) {
        cluster.assume_if_unset("etcd.mode", "systemd", "the inventory has an etcd group", findings);
    } else {
        cluster.assume_if_unset("etcd.mode", "stacked", "that is kubeadm's default", findings);
    }
    let mode = cluster.text("etcd.mode").unwrap_or_default().to_owned();

    if mode == "external" {
        warn_of_external_etcd_on_nodes(cluster, hosts, findings);
    } else {
        for key in EXTERNAL_ETCD_KEYS {
            cluster.remove_subtree(key);
        }
    }

    if mode == "systemd" {
        cluster.write_placeholder_if_unset("etcd.token", token_hint, findings);
    } else {
        cluster.remove_subtree("etcd.token");
        cluster.remove_subtree("etcd.settings");
    }
    mode
}

/// Warns if an endpoint of the external etcd is one of the cluster's Nodes, because joinwright could manage that etcd.
fn warn_of_external_etcd_on_nodes(cluster: &Settings, hosts: &Hosts, findings: &mut Findings) {
    let Some(endpoints) = cluster
        .get("etcd.endpoints")
        .and_then(|setting| setting.value.as_sequence())
    else {
        return;
    };
    if endpoints
        .iter()
        .filter_map(Yaml::as_str)
        .any(|url| points_at_node(url, hosts))
    {
        let message = "external, although etcd runs on the nodes. \
                       For joinwright to manage etcd, import the members' configuration files too";
        findings.add(ASSUMED, Warn, "etcd.mode", message);
    }
}

/// Whether the host in an etcd URL has a Node object.
fn points_at_node(url: &str, hosts: &Hosts) -> bool {
    let Ok(url) = url.parse::<EtcdUrl>() else {
        return false;
    };
    let host = hosts.find(&url.endpoint.host.to_string());
    host.is_some_and(|index| hosts.all[index].has_node_object)
}

/// Completes all cluster-wide settings other than etcd's.
pub fn complete_other_settings(cluster: &mut Settings, nodes: &[Settings], findings: &mut Findings) {
    check_v1beta3(cluster, findings);
    report_unimported_api_server_flags(cluster, findings);

    let no_comment = None;
    cluster.set("apiVersion", "joinwright/v1", no_comment);
    let adopted_comment = "the cluster already exists; remove this line to initialise a new cluster instead";
    cluster.set("kubernetes.adopted", true, Some(adopted_comment));
    complete_name(cluster, findings);

    let version_hint = "the server version that `kubectl version` prints";
    cluster.write_placeholder_if_unset("kubernetes.version", version_hint, findings);
    if nodes.iter().filter(|node| is_control_plane(node)).count() > 1 {
        let endpoint_hint = "HOST:PORT of the control planes' load balancer";
        cluster.write_placeholder_if_unset("kubernetes.endpoint", endpoint_hint, findings);
    }

    let pod_subnet_hint = "the controller manager's --cluster-cidr, or the CNI plugin's IP pool";
    cluster.write_placeholder_if_unset("network.podSubnet", pod_subnet_hint, findings);
    let service_subnet_hint = "the API server's --service-cluster-ip-range";
    cluster.write_placeholder_if_unset("network.serviceSubnet", service_subnet_hint, findings);
    complete_cni(cluster, findings);

    // With this many nodes, `validate` requires their subnets.
    if nodes.len() > MAX_NODES_WITHOUT_SUBNETS {
        cluster.write_placeholder_if_unset("network.nodeSubnets", "the subnets that the nodes are in", findings);
    }
    if nodes.is_empty() {
        let nodes_hint = "import the output of `kubectl get nodes -o yaml`, or an Ansible inventory";
        cluster.write_placeholder_if_unset("nodes", nodes_hint, findings);
    }
}

/// Reports a document with kubeadm's API version v1beta3, if the cluster's version of kubeadm refuses that API.
///
/// The cluster's version may come from any file, so this cannot be checked while the document is read.
fn check_v1beta3(cluster: &mut Settings, findings: &mut Findings) {
    let Some(location) = remove_and_get_location(cluster, USES_V1BETA3) else {
        return;
    };
    let version = cluster.text("kubernetes.version").and_then(Version::find_in);
    if version.is_some_and(|version| version.minor >= V1BETA3_REMOVED_IN) {
        let message = format!("v1beta3 is refused since kubeadm 1.{V1BETA3_REMOVED_IN}");
        findings.add(KUBEADM_CONFIG, Fail, location, message);
    }
}

/// Warns that most of the API server's flags are lost, if its command was imported without a ClusterConfiguration.
fn report_unimported_api_server_flags(cluster: &mut Settings, findings: &mut Findings) {
    let has_cluster_configuration = cluster.remove(HAS_CLUSTER_CONFIGURATION).is_some();
    if let Some(location) = remove_and_get_location(cluster, HAS_UNIMPORTED_API_SERVER_FLAGS)
        && !has_cluster_configuration
    {
        let description = "the API server's other flags, which are imported only from kubeadm's ClusterConfiguration";
        findings.warn_not_imported(&location, description);
    }
}

/// Uses kubeadm's default name if the imported name is missing, or is not allowed in a cluster file.
fn complete_name(cluster: &mut Settings, findings: &mut Findings) {
    let is_invalid = cluster
        .text("name")
        .is_some_and(|name| name.parse::<ClusterName>().is_err());
    if is_invalid && let Some(location) = remove_and_get_location(cluster, "name") {
        findings.warn_not_imported(
            &location,
            "the cluster's name, which is not a valid name in a cluster file",
        );
    }
    cluster.assume_if_unset("name", "kubernetes", "that is kubeadm's default", findings);
}

/// Sets the CNI plugin to `none` if the input files name no known plugin. For calico-etcd, lets workers reach etcd.
fn complete_cni(cluster: &mut Settings, findings: &mut Findings) {
    const KEY: &str = "network.cni.name";

    let is_unknown = cluster.text(KEY).is_some_and(|name| name.parse::<CniName>().is_err());
    if is_unknown && let Some(location) = remove_and_get_location(cluster, KEY) {
        findings.warn_not_imported(&location, "the CNI plugin, which joinwright does not know");
    }
    let reason = "no imported file names a known CNI plugin; the firewall will open no CNI ports";
    cluster.assume_if_unset(KEY, "none", reason, findings);

    if cluster.text(KEY) == Some("calico-etcd") {
        let comment = "Calico on the workers already connects to etcd";
        cluster.set("etcd.allowWorkerAccess", true, Some(comment));
    }
}

/// Removes a setting, and returns the file and line that it came from.
fn remove_and_get_location(cluster: &mut Settings, dotted_key: &str) -> Option<FileLocation> {
    cluster.remove(dotted_key)?.location
}

fn is_control_plane(node: &Settings) -> bool {
    // A node that has this role lists it first.
    node.get("roles").is_some_and(|roles| roles.value[0] == "control-plane")
}
