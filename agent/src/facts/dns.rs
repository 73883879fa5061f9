//! Reads the name servers that the host uses, and those that the kubelet gives to pods.

use std::net::IpAddr;

use joinwright_model::text_file::{FileLocation, TextFile};

use super::{FactResult, Facts};
use crate::host::files;
use crate::host::systemd::Unit;

const RESOLV_CONF: &str = "/etc/resolv.conf";
/// The file in which systemd-resolved lists the name servers to which it forwards queries.
pub const SYSTEMD_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";

/// A `nameserver` line of a resolv.conf.
pub struct NameServer {
    pub address: IpAddr,
    pub location: FileLocation,
}

/// Returns the name servers in a resolv.conf.
pub fn parse_name_servers(file: &TextFile) -> Vec<NameServer> {
    let mut servers = Vec::new();
    for (location, line) in file.content_lines() {
        if let Some(address) = parse_name_server_line(line) {
            servers.push(NameServer { address, location });
        }
    }
    servers
}

fn parse_name_server_line(line: &str) -> Option<IpAddr> {
    let value = line.strip_prefix("nameserver")?.split_whitespace().next()?;
    // An IPv6 zone or a comment may follow the address without a space.
    value.split(['%', '#', ';']).next()?.parse().ok()
}

/// Reads the name servers in /etc/resolv.conf, and those behind systemd-resolved.
pub fn read_host_name_servers(_: &Facts) -> FactResult<Vec<NameServer>> {
    let mut servers = Vec::new();
    for path in [RESOLV_CONF, SYSTEMD_RESOLV_CONF] {
        if let Some(file) = files::read_text(path)? {
            servers.extend(parse_name_servers(&file));
        }
    }
    Ok(servers)
}

/// The resolv.conf that the kubelet gives to CoreDNS's pods.
pub struct PodResolvConf {
    /// Empty if the kubelet is configured to give none.
    pub path: String,
    /// Where the path comes from, for messages.
    pub path_origin: String,
    /// `None` if there is no such file.
    pub servers: Option<Vec<NameServer>>,
}

impl PodResolvConf {
    fn read(path: &str, path_origin: &str) -> FactResult<Self> {
        Ok(Self {
            path: path.to_owned(),
            path_origin: path_origin.to_owned(),
            servers: files::read_text(path)?.as_ref().map(parse_name_servers),
        })
    }
}

/// Works out which resolv.conf the kubelet uses, or will use once the node has joined, and reads it.
pub fn read_pod_resolver(facts: &Facts) -> FactResult<PodResolvConf> {
    let kubelet = facts.kubelet_config()?;
    if let Some(path) = &kubelet.settings.resolv_conf {
        return PodResolvConf::read(path, &kubelet.source);
    }

    if !facts.expected.has_joined() {
        // An error is ignored, because the cluster may not exist yet.
        if facts.expected.has_bundle()
            && let Ok(cluster_config) = facts.cluster_kubelet_config()
            && let Some(path) = &cluster_config.resolv_conf
        {
            return PodResolvConf::read(path, "the cluster's ConfigMap kube-system/kubelet-config");
        }
        if facts.units()?.is_in_state("systemd-resolved.service", Unit::is_active) {
            return PodResolvConf::read(SYSTEMD_RESOLV_CONF, "kubeadm's default on a host with systemd-resolved");
        }
    }
    PodResolvConf::read(RESOLV_CONF, "the kubelet's default")
}
