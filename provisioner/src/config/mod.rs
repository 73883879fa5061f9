//! From a parsed cluster file to a validated `Cluster`, the only thing that a renderer sees.

pub mod kubeadm_yaml;
mod parsed;
pub mod validate;

pub use kubeadm_yaml::merge;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use joinwright_model::labels::{LabelKey, LabelValue, Taint};
use joinwright_model::names::{ClusterName, EtcdMode, NodeName, Role};
use joinwright_model::net::{Endpoint, EtcdUrl};
use joinwright_model::packages::Packages;
use joinwright_model::paths::HostPath;
use joinwright_model::plan::{Agent, Network, Peer, Snapshots};
use joinwright_model::ports::Layout;
use joinwright_model::url::Url;
use joinwright_model::versions::{EtcdVersion, NEWEST_KUBERNETES_MINOR, OLDEST_KUBERNETES, Version};
use serde_yaml::Mapping;

use crate::yaml;
use crate::yaml::{At, Field, Place, Problems, Read};
use parsed::values;
pub use parsed::values::TlsFile;
use validate::agent;
use validate::agent_source;
use validate::cloud_init;
pub use validate::cloud_init::CloudInit;
use validate::endpoint;
use validate::etcd;
use validate::etcd::snapshots;
use validate::firewall;
use validate::kubeadm;
pub use validate::kubeadm::convert::arguments;
pub use validate::kubeadm::extra_arg;
use validate::network;
use validate::nodes;
use validate::packages;
use validate::proxy;
use validate::registries;
use validate::ssh;

#[derive(Debug)]
pub struct Cluster {
    pub name: ClusterName,
    pub version: Version,
    pub endpoint: Endpoint,
    /// As the file names it. Once there is a lock, the lock decides.
    pub founder: Option<NodeName>,
    pub is_adopted: bool,
    pub has_bootstrap_token: bool,
    pub image_repository: String,
    pub extra_sans: BTreeSet<String>,
    pub network: Network,
    pub etcd: Etcd,
    pub snapshots: Option<Snapshots>,
    pub firewall: firewall::Firewall,
    pub agent: Agent,
    pub agent_sources: Vec<agent_source::AgentSource>,
    pub packages: Option<Packages>,
    pub proxy: Option<proxy::Proxy>,
    pub registry_mirrors: BTreeMap<String, Vec<Url>>,
    pub cloud_init: Option<CloudInit>,
    pub validity: Duration,
    pub ca_validity: Duration,
    /// By name, with at least one control plane.
    pub nodes: Vec<Node>,
    pub kubeadm: Kubeadm,
}

#[derive(Debug)]
pub struct Node {
    pub peer: Peer,
    pub labels: BTreeMap<LabelKey, LabelValue>,
    pub taints: Vec<Taint>,
    pub kubelet_patch: Mapping,
    pub member: Option<Member>,
    pub ssh: ssh::Ssh,
}

/// A node's own etcd member, under systemd or in kubeadm's static pod.
#[derive(Debug)]
pub struct Member {
    pub name: String,
    pub data_dir: HostPath,
}

#[derive(Debug)]
pub enum Etcd {
    Systemd {
        version: Option<EtcdVersion>,
        token: String,
        settings: BTreeMap<String, String>,
    },
    Stacked,
    External {
        endpoints: Vec<EtcdUrl>,
        ca: Option<TlsFile>,
        cert: Option<TlsFile>,
        key: Option<TlsFile>,
    },
}

impl Etcd {
    pub fn mode(&self) -> EtcdMode {
        match self {
            Self::Systemd { .. } => EtcdMode::Systemd,
            Self::Stacked => EtcdMode::Stacked,
            Self::External { .. } => EtcdMode::External,
        }
    }
}

/// The user's settings, already in the form that this version of kubeadm takes.
#[derive(Debug, Default)]
pub struct Kubeadm {
    pub cluster: Mapping,
    pub kubelet: Mapping,
    pub kube_proxy: Mapping,
    pub skip_in_init: BTreeSet<String>,
    pub skip_in_join: BTreeSet<String>,
}

impl Cluster {
    /// Reports every problem in one pass. There is a cluster only if none of them is an error.
    pub fn read(bytes: &[u8]) -> (Option<Self>, Problems) {
        let mut problems = Problems::default();
        let cluster = parse(bytes, &mut problems).and_then(|file| validate(&file, &mut problems));
        problems.sort();
        (cluster.filter(|_| problems.errors.is_empty()), problems)
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.peer.roles.has(role))
    }

    pub fn layout(&self) -> Layout {
        Layout::new(
            self.etcd.mode(),
            &self.network,
            self.kubeadm.runs_kube_proxy(),
            self.agent.port,
        )
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes
            .binary_search_by(|node| node.peer.name.cmp(name))
            .ok()
            .map(|index| &self.nodes[index])
    }
}

pub fn schema() -> serde_json::Value {
    let mut schema = parsed::File::schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "joinwright cluster file".into();
    schema["patternProperties"] = serde_json::json!({"^x-": {"description": "Holds anchors; otherwise ignored."}});
    schema
}

fn parse(bytes: &[u8], problems: &mut Problems) -> Option<parsed::File> {
    let text = yaml::decode(bytes)
        .map_err(|(line, invalid)| problems.invalid(&Place::line(line), invalid))
        .ok()?;
    let root = yaml::parse(&text, problems)?;
    parsed::File::read(&root, &Place::line(root.line), problems)
}

/// Each part runs even if another failed, and leaves out only the rules that need a broken value.
fn validate(file: &parsed::File, problems: &mut Problems) -> Option<Cluster> {
    let kubernetes = file.kubernetes.get();
    let version = kubernetes
        .and_then(|kubernetes| kubernetes.version.at())
        .and_then(|at| supported(at, problems));
    let hosts = nodes::Hosts::check(&file.nodes, problems);
    let mode = etcd::mode(file, &hosts);
    let kubeadm = kubeadm::validate(file.kubeadm.get(), version, mode, &hosts, problems);
    let network = network::validate(&file.network, &hosts, &kubeadm.cluster, problems);
    let endpoint = file
        .kubernetes
        .at()
        .and_then(|at| endpoint::validate(at, &hosts, network.as_ref(), problems));
    let etcd = etcd::validate(file, mode, version, &hosts, problems);
    ssh::check_shared(file.ssh.get(), problems);
    let nodes = hosts.finish(
        network.as_ref(),
        file.ssh.get(),
        |node| etcd::member(file, mode, &kubeadm, node),
        problems,
    );
    let snapshots = snapshots::validate(file.etcd.get(), mode, nodes.as_deref().unwrap_or_default(), problems);

    let (firewall, agent) = (
        firewall::validate(file.firewall.get(), problems),
        agent::validate(file.agent.get(), problems),
    );
    let agent_sources = agent_source::validate(file.agent.get().map_or(&[], |agent| agent.source.items()), problems);
    let packages = packages::validate(file.packages.get(), version, problems);
    let proxy = proxy::validate(&file.proxy, problems);
    let registry_mirrors = registries::validate(&file.registry_mirrors, problems);
    let cloud_init = cloud_init::validate(file.cloud_init.get(), problems);

    let days = |days: u64| Duration::from_secs(days * 24 * 3600);
    let pki = file.pki.get();
    let lasts = |field: Option<&Field<values::Validity>>| field.and_then(Field::get).map(|validity| validity.0);
    let kubernetes = kubernetes?;
    Some(Cluster {
        name: file.name.get()?.clone(),
        version: version?,
        endpoint: endpoint?,
        founder: kubernetes.founder.get().cloned(),
        is_adopted: kubernetes.adopted.get() == Some(&true),
        has_bootstrap_token: kubernetes.bootstrap_token.get() == Some(&true),
        image_repository: kubernetes
            .image_repository
            .get()
            .map_or("registry.k8s.io", |given| &given.0)
            .to_owned(),
        extra_sans: kubernetes
            .extra_sans
            .items()
            .iter()
            .map(|name| name.value.0.clone())
            .collect(),
        network: network?,
        etcd: etcd?,
        snapshots,
        firewall,
        agent,
        agent_sources,
        packages,
        proxy,
        registry_mirrors,
        cloud_init,
        validity: lasts(pki.map(|pki| &pki.validity)).unwrap_or(days(365)),
        ca_validity: lasts(pki.map(|pki| &pki.ca_validity)).unwrap_or(days(3650)),
        nodes: nodes?,
        kubeadm,
    })
}

fn supported(version: &At<Version>, problems: &mut Problems) -> Option<Version> {
    if version.value < OLDEST_KUBERNETES || version.major != 1 {
        let advice = format!("Use Kubernetes 1.{} or a later 1.x.", OLDEST_KUBERNETES.minor);
        problems.error(&version.place, "this Kubernetes version is not supported", advice);
        return None;
    }
    if version.minor > NEWEST_KUBERNETES_MINOR {
        problems.warn(
            &version.place,
            format!("this is newer than 1.{NEWEST_KUBERNETES_MINOR}, the newest minor that joinwright knows"),
            "Configs are rendered as for that one. Run `kubeadm config validate` on them.",
        );
    }
    Some(version.value)
}
