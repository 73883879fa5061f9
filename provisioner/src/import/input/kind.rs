//! What kind of file a text is. Marks decide rather than a parser, so that a broken file is still known.

use std::net::IpAddr;

use joinwright_model::etcd::variable_of;

use crate::import::Source;
use crate::import::inventory;
use crate::import::services::units::is_variable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    IniInventory,
    YamlInventory,
    /// In group_vars or host_vars.
    Variables,
    /// kubeadm's configs, Nodes, static pods, ConfigMaps and kubeconfigs.
    Kubernetes,
    Unit,
    EtcdEnvironment,
    EtcdYaml,
    CalicoEnvironment,
    Environment,
    Cni,
    Hosts,
    HostName,
    Unknown,
}

impl Kind {
    pub fn is_inventory(self) -> bool {
        matches!(self, Self::IniInventory | Self::YamlInventory)
    }
}

const COPIES: [&str; 10] = [
    "~",
    ".bak",
    ".orig",
    ".old",
    ".rpmsave",
    ".rpmnew",
    ".dpkg-old",
    ".dpkg-dist",
    ".md",
    ".swp",
];
#[rustfmt::skip]
const ETCD_KEYS: [&str; 6] = [
    "data-dir", "initial-cluster", "listen-client-urls", "listen-peer-urls", "advertise-client-urls",
    "initial-advertise-peer-urls",
];

pub fn kind(source: &Source) -> Kind {
    let (file, text) = (&source.file, source.file.text.as_str());
    let any = |fits: &dyn Fn(&str) -> bool| file.statements().any(|(_, line)| fits(line));
    let has_key = |key: &str| {
        any(&|line| {
            line.trim_start_matches(['-', ' '])
                .strip_prefix(key)
                .is_some_and(|it| it.starts_with(':'))
        }) || text.contains(&format!("\"{key}\""))
    };
    let sets = |start: &str| any(&|line| line.trim_start_matches("export ").starts_with(start) && line.contains('='));
    let is_section = |line: &str| {
        line.strip_prefix('[')
            .and_then(|it| it.split([']', ':']).next())
            .is_some_and(inventory::is_known_group)
    };
    // Markdown's fence or a comment above JSON is for the file's reader to report.
    let is_stray = |line: &&str| line.starts_with("```") || line.starts_with("//");
    let first = file
        .statements()
        .map(|(_, line)| line)
        .find(|line| !is_stray(line))
        .unwrap_or_default();

    match () {
        _ if text.starts_with("#!") || (!source.is_named && COPIES.iter().any(|it| file.path.ends_with(it))) => {
            Kind::Unknown
        }
        _ if inventory::owner_of(&file.path).is_some() => Kind::Variables,
        _ if source.on_host.as_deref() == Some("/etc/hostname")
            || (file.name() == "hostname" && file.statements().count() == 1) =>
        {
            Kind::HostName
        }
        _ if ["[Unit]", "[Service]", "[Install]"].contains(&first) => Kind::Unit,
        _ if has_key("apiVersion") && has_key("kind") => Kind::Kubernetes,
        _ if first.starts_with('{')
            && (has_key("cniVersion") || (has_key("type") && has_key("ipam")) || has_key("etcd_endpoints")) =>
        {
            Kind::Cni
        }
        _ if any(&is_section) => Kind::IniInventory,
        _ if ETCD_KEYS.iter().any(|key| sets(&(variable_of(key) + "="))) || sets("ETCD_NAME=") => Kind::EtcdEnvironment,
        _ if sets("ETCD_ENDPOINTS=") => Kind::CalicoEnvironment,
        _ if ETCD_KEYS
            .iter()
            .any(|key| text.lines().any(|line| line.starts_with(&format!("{key}:")))) =>
        {
            Kind::EtcdYaml
        }
        _ if (has_key("hosts") || has_key("children"))
            && !first.starts_with("- ")
            && any(&|line| {
                line.split(['{', ',']).any(|it| {
                    it.split_once(':')
                        .is_some_and(|(key, _)| inventory::is_known_group(key.trim_matches([' ', '"', '\''])))
                })
            }) =>
        {
            Kind::YamlInventory
        }
        _ if first
            .split_once([' ', '\t'])
            .is_some_and(|(address, _)| address.parse::<IpAddr>().is_ok()) =>
        {
            Kind::Hosts
        }
        _ if any(&is_variable) => Kind::Environment,
        _ => Kind::Unknown,
    }
}
