//! Turns an inventory host's groups and variables into values for the cluster file.
//!
//! It knows Ansible's SSH variables and Kubespray's variables. Each variable is removed from the host's map as it is
//! read, and those that remain are reported as left out of the cluster file. A value that is recorded as a
//! *fallback* is used only if no ordinary value is found for its key.

use std::collections::BTreeSet;

use joinwright_model::text_file::{FileLocation, LocatedText};
use joinwright_model::versions::Version;

use super::groups::{ResolvedHost, Variables};
use crate::import::findings::Findings;
use crate::import::input::ansible::{GroupRole, role_of_group};
use crate::import::state::keys::{IS_CONTROL_PLANE, IS_ETCD_MEMBER, IS_WORKER};
use crate::import::state::{Candidates, Guess, HostIndex, Hosts, ImportState, is_placeholder};

/// Kubespray's variables for subnets, each with its key in the cluster file.
const SUBNET_VARIABLES: [(&str, &str); 2] = [
    ("kube_pods_subnet", "network.podSubnet"),
    ("kube_service_addresses", "network.serviceSubnet"),
];

/// Kubespray's variables whose values are copied unchanged, each with its key in the cluster file.
const COPIED_VARIABLES: [(&str, &str); 3] = [
    ("kube_network_plugin", "network.cni.name"),
    ("kube_image_repo", "kubernetes.imageRepository"),
    ("kube_proxy_mode", "kubeadm.kubeProxyConfiguration.mode"),
];

/// Records one host of an inventory, and the cluster-wide settings among its variables.
///
/// The entry may describe a host that is already known from another file. `matched_hosts` has the hosts that this
/// inventory's earlier entries describe. They are ruled out, because two entries are never the same host.
pub fn read_host(mut entry: ResolvedHost<'_>, matched_hosts: &mut BTreeSet<HostIndex>, state: &mut ImportState) {
    let roles: Vec<_> = entry.groups.iter().filter_map(|group| role_of_group(group)).collect();
    if roles.is_empty() {
        let description = format!(
            "the host {}, which is not in a group of control planes, workers or etcd members",
            entry.name
        );
        state.findings.warn_not_imported(entry.location, description);
        return;
    }

    let node = NodeVariables::take_from(&mut entry.variables, &mut state.findings);
    node.remove_redundant_access_ips(&mut entry.variables);

    let host = find_or_add_host(&entry, &node, matched_hosts, &mut state.hosts);
    matched_hosts.insert(host);
    record_roles(host, &roles, entry.location, &mut state.hosts);
    node.record(host, roles.contains(&GroupRole::Etcd), &mut state.hosts);

    record_cluster_variables(&mut entry.variables, &mut state.cluster);
    for (name, value) in &entry.variables {
        state.findings.warn_not_imported(&value.location, name);
    }
}

/// The variables that describe one node.
struct NodeVariables {
    ssh_host: Option<LocatedText>,
    /// The IPv4 address at which the other nodes reach this one.
    ip: Option<LocatedText>,
    /// The IPv6 address at which the other nodes reach this one.
    ip6: Option<LocatedText>,
    ssh_user: Option<LocatedText>,
    ssh_port: Option<LocatedText>,
    ssh_key_file: Option<LocatedText>,
    etcd_member_name: Option<LocatedText>,
    etcd_data_dir: Option<LocatedText>,
}

impl NodeVariables {
    /// Removes the node's variables from `variables`. Each SSH variable also has an older name, with `ssh_` in it.
    fn take_from(variables: &mut Variables, findings: &mut Findings) -> Self {
        let mut take = |names: &[&str]| take_node_variable(variables, names, findings);
        Self {
            ssh_host: take(&["ansible_host", "ansible_ssh_host"]),
            ip: take(&["ip"]),
            ip6: take(&["ip6"]),
            ssh_user: take(&["ansible_user", "ansible_ssh_user"]),
            ssh_port: take(&["ansible_port", "ansible_ssh_port"]),
            ssh_key_file: take(&["ansible_private_key_file", "ansible_ssh_private_key_file"]),
            etcd_member_name: take(&["etcd_member_name"]),
            etcd_data_dir: take(&["etcd_data_dir"]),
        }
    }

    /// Returns those of `ip` and `ip6` that are set.
    fn addresses(&self) -> Vec<&str> {
        let addresses = self.ip.iter().chain(&self.ip6);
        addresses.map(|address| address.text.as_str()).collect()
    }

    /// Returns the address that Ansible connects to, unless other hosts may have the same one.
    fn unique_ssh_host(&self) -> Option<&str> {
        let ssh_host = self.ssh_host.as_ref()?.text.as_str();
        // Several hosts may be behind one SSH address, each at its own forwarded port.
        let may_be_forwarded = self.ssh_port.is_some() && !self.addresses().is_empty();
        if may_be_forwarded || ssh_host == "localhost" || ssh_host == "127.0.0.1" {
            return None;
        }
        Some(ssh_host)
    }

    /// Removes `access_ip` and `access_ip6` if they only repeat the node's own addresses, so that they are not reported
    /// as left out. In Kubespray, they override the addresses at which the other nodes reach this one.
    fn remove_redundant_access_ips(&self, variables: &mut Variables) {
        let ipv4 = self.ip.as_ref().or(self.ssh_host.as_ref());
        for (name, address) in [("access_ip", ipv4), ("access_ip6", self.ip6.as_ref())] {
            if let Some(address) = address
                && variables
                    .get(name)
                    .is_some_and(|access_ip| access_ip.text == address.text)
            {
                variables.remove(name);
            }
        }
    }

    /// Records the node's addresses and SSH settings, and its etcd settings if it is a member.
    fn record(&self, host: HostIndex, is_etcd_member: bool, hosts: &mut Hosts) {
        if let Some(first_address) = self.ip.as_ref().or(self.ip6.as_ref()) {
            hosts.add_node_addresses(host, &self.addresses(), &first_address.location);
        }

        let mut record_if_set = |key: &str, variable: &Option<LocatedText>| {
            if let Some(LocatedText { text, location }) = variable {
                hosts.add_value(host, key, text.as_str(), location);
            }
        };
        record_if_set("ssh.user", &self.ssh_user);
        record_if_set("ssh.port", &self.ssh_port);
        record_if_set("ssh.keyFile", &self.ssh_key_file);
        record_if_set("ssh.host", &self.ssh_host);
        if is_etcd_member {
            record_if_set("etcd.name", &self.etcd_member_name);
            record_if_set("etcd.dataDir", &self.etcd_data_dir);
        }
    }
}

/// Removes a variable under all its `names`, and returns the value of the last name that is set.
///
/// Returns `None` if the value is empty or a placeholder, such as `{{ name }}`. A placeholder is reported.
fn take_node_variable(variables: &mut Variables, names: &[&str], findings: &mut Findings) -> Option<LocatedText> {
    let mut last_set = None;
    for &name in names {
        if let Some(value) = variables.remove(name) {
            last_set = Some((name, value));
        }
    }

    let (name, value) = last_set?;
    if is_placeholder(&value.text) {
        findings.add_placeholder(&value.location, name);
        return None;
    }
    if value.text.is_empty() { None } else { Some(value) }
}

/// Matches an inventory entry to a known host that is not in `matched_hosts`, or else adds a host. Records the entry's
/// name and addresses as aliases of that host.
fn find_or_add_host(
    entry: &ResolvedHost<'_>,
    node: &NodeVariables,
    matched_hosts: &BTreeSet<HostIndex>,
    hosts: &mut Hosts,
) -> HostIndex {
    let mut aliases = vec![entry.name];
    aliases.extend(node.addresses());
    aliases.extend(node.unique_ssh_host());

    let known_host = aliases
        .iter()
        .filter_map(|alias| hosts.find(alias))
        .find(|host| !matched_hosts.contains(host));
    let host = known_host.unwrap_or_else(|| hosts.add(entry.location));

    if node.ssh_host.is_some() && !hosts.all[host].values.contains("address") {
        hosts.all[host].guesses.push(Guess {
            key: "address",
            explanation: "assumed from the address that Ansible connects to; the other nodes may use a different one",
        });
    }
    for alias in aliases {
        hosts.add_alias(host, alias, entry.location);
    }
    host
}

fn record_roles(host: HostIndex, roles: &[GroupRole], location: &FileLocation, hosts: &mut Hosts) {
    hosts.add_value(
        host,
        IS_CONTROL_PLANE,
        roles.contains(&GroupRole::ControlPlane),
        location,
    );
    hosts.add_fallback(host, IS_WORKER, roles.contains(&GroupRole::Worker), location);
    if roles.contains(&GroupRole::Etcd) {
        hosts.add_fallback(host, IS_ETCD_MEMBER, true, location);
    }
}

/// Records Kubespray's cluster-wide variables, and removes them from `variables`.
fn record_cluster_variables(variables: &mut Variables, cluster: &mut Candidates) {
    if let Some(LocatedText { text, location }) = take_non_empty(variables, "kube_version") {
        let version = Version::find_in(&text).map_or(text, |version| version.to_string());
        cluster.add("kubernetes.version", version, &location);
    }
    for (name, key) in SUBNET_VARIABLES {
        if let Some(LocatedText { text, location }) = take_non_empty(variables, name) {
            cluster.add_subnets(key, &text, &location);
        }
    }
    for (name, key) in COPIED_VARIABLES {
        if let Some(LocatedText { text, location }) = take_non_empty(variables, name) {
            cluster.add(key, text, &location);
        }
    }
    if let Some(LocatedText { text, location }) = take_non_empty(variables, "cluster_name") {
        cluster.add_fallback("name", text, &location);
    }
    if let Some(LocatedText { text, location }) = take_non_empty(variables, "etcd_deployment_type")
        && text == "kubeadm"
    {
        cluster.add("etcd.mode", "stacked", &location);
    }
    record_load_balancer(variables, cluster);
}

/// Records the API servers' load balancer as the cluster's endpoint, and removes its variables from `variables`.
fn record_load_balancer(variables: &mut Variables, cluster: &mut Candidates) {
    let domain_name = take_non_empty(variables, "apiserver_loadbalancer_domain_name");
    let address = take_non_empty(variables, "loadbalancer_apiserver.address");
    let port = take_non_empty(variables, "loadbalancer_apiserver.port");
    let Some(host) = domain_name.or(address) else {
        return;
    };

    let endpoint = match port {
        Some(port) => format!("{}:{}", host.text, port.text),
        None => host.text,
    };
    cluster.add_fallback_endpoint(&endpoint, &host.location);
}

/// Removes a variable, and returns its value unless that is empty.
fn take_non_empty(variables: &mut Variables, name: &str) -> Option<LocatedText> {
    variables.remove(name).filter(|value| !value.text.is_empty())
}
