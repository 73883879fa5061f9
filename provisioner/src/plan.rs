//! From the cluster to each node's plan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use joinwright_common::sha256_hex;
use joinwright_model::cni::CniName;
use joinwright_model::immutable;
use joinwright_model::names::{EtcdMode, NodeName, Role};
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::{self, HostPath};
use joinwright_model::plan::{Etcd, EtcdMember, Kubernetes, Labels, Peer, Plan, TlsFiles};
use joinwright_model::ports::{self, Group};
use serde_yaml::Value as Yaml;

use crate::config;
use crate::config::{Cluster, Node, TlsFile};
use crate::config::{extra_arg, merge};
use crate::state::lock::Lock;

/// What all plans share, worked out once.
pub struct Planner<'a> {
    cluster: &'a Cluster,
    lock: &'a Lock,
    ca_hash: String,
    /// Positions in the cluster's nodes.
    servers: Vec<usize>,
    workers: Vec<usize>,
    members: Vec<EtcdMember>,
}

impl<'a> Planner<'a> {
    pub fn new(cluster: &'a Cluster, lock: &'a Lock, ca_hash: String) -> Self {
        let (workers, servers) =
            (0..cluster.nodes.len()).partition(|index| cluster.nodes[*index].peer.roles.only_worker());
        let member = |node: &Node| {
            let (name, address) = (node.member.as_ref()?.name.clone(), node.peer.addresses.primary());
            let peer_url = EtcdUrl::https(address, ports::ETCD_PEER);
            let initial = match cluster.etcd.mode() {
                EtcdMode::Stacked => lock.founder.as_ref() == Some(&node.peer.name),
                _ => lock.is_initial_member(&name, &peer_url),
            };
            let client_url = EtcdUrl::https(address, ports::ETCD_CLIENT);
            Some(EtcdMember {
                name,
                node: node.peer.name.clone(),
                peer_url,
                client_url,
                initial,
            })
        };
        Self {
            cluster,
            lock,
            ca_hash,
            servers,
            workers,
            members: cluster.nodes.iter().filter_map(member).collect(),
        }
    }

    pub fn plan(&self, index: usize) -> Result<Plan> {
        let (cluster, node) = (self.cluster, &self.cluster.nodes[index]);
        let roles = &node.peer.roles;
        let founds = roles.has(Role::ControlPlane) && self.lock.founder.as_ref() == Some(&node.peer.name);
        let join_config = if founds { paths::KUBEADM_REJOIN } else { paths::KUBEADM };
        Ok(Plan {
            cluster: cluster.name.clone(),
            node: node.peer.clone(),
            labels: node.labels.clone(),
            peer_labels: if roles.has(Role::ControlPlane) {
                self.peer_labels(node)
            } else {
                BTreeMap::new()
            },
            taints: node.taints.clone(),
            kubernetes: Kubernetes {
                version: cluster.version,
                endpoint: cluster.endpoint.clone(),
                founder: self.lock.founder.clone(),
                image_repository: cluster.image_repository.clone(),
                ca_hash: self.ca_hash.clone(),
                kube_proxy: cluster.kubeadm.runs_kube_proxy(),
                kubelet: serde_yaml::from_value(kubelet_settings(cluster, node))?,
                init_config: founds.then(|| paths::KUBEADM.parse()).transpose()?,
                join_config: roles.runs_kubelet().then(|| join_config.parse()).transpose()?,
            },
            network: cluster.network.clone(),
            etcd: self.etcd(node)?,
            peers: self.peers(index),
            revoked_agent_keys: if roles.only_worker() {
                Vec::new()
            } else {
                self.lock.revoked_agent_keys.iter().cloned().collect()
            },
            firewall: cluster.firewall.of(roles),
            agent: cluster.agent.clone(),
            packages: cluster.packages.clone(),
            digests: self.digests(node)?,
            immutable: immutable_settings(cluster, node),
        })
    }

    fn peer_labels(&self, own: &Node) -> BTreeMap<NodeName, Labels> {
        let restricted = |node: &Node| {
            let mut labels = node.labels.clone();
            labels.retain(|key, _| !key.kubelet_may_set());
            (!labels.is_empty()).then(|| (node.peer.name.clone(), labels))
        };
        self.cluster
            .nodes
            .iter()
            .filter(|node| node.peer.name != own.peer.name)
            .filter_map(restricted)
            .collect()
    }

    fn digests(&self, node: &Node) -> Result<BTreeMap<String, String>> {
        let (cluster, roles, kubeadm) = (self.cluster, &node.peer.roles, &self.cluster.kubeadm);
        let mut settings = vec![("firewall.extraPorts", cluster.firewall.to_json()?)];
        if roles.runs_kubelet() {
            let shared = (
                &kubeadm.kubelet,
                &kubeadm.kube_proxy,
                &kubeadm.skip_in_init,
                &kubeadm.skip_in_join,
            );
            settings.push(("kubeadm", serde_json::to_vec(&shared)?));
        }
        if roles.has(Role::ControlPlane) {
            settings.push(("kubeadm.clusterConfiguration", serde_json::to_vec(&kubeadm.cluster)?));
            settings.push(("kubernetes.extraSANs", serde_json::to_vec(&cluster.extra_sans)?));
        }
        match &cluster.etcd {
            config::Etcd::Systemd {
                version,
                token,
                settings: own,
            } if node.member.is_some() => {
                let (version, own) = (serde_json::to_vec(version)?, serde_json::to_vec(own)?);
                settings.extend([
                    ("etcd.version", version),
                    ("etcd.token", token.clone().into_bytes()),
                    ("etcd.settings", own),
                ]);
            }
            config::Etcd::External { endpoints, .. } if roles.has(Role::ControlPlane) => {
                settings.push(("etcd.endpoints", serde_json::to_vec(endpoints)?));
            }
            _ => {}
        }
        // Short, so that it cannot confirm a guess at a password among them.
        Ok(settings
            .into_iter()
            .map(|(key, bytes)| (key.to_owned(), format!("digest {}", &sha256_hex(&bytes)[..6])))
            .collect())
    }

    /// A worker knows the servers and its neighbours in a ring, so that its bundle does not grow with the cluster.
    fn peers(&self, index: usize) -> Vec<Peer> {
        let nodes = &self.cluster.nodes;
        let mut known: BTreeSet<usize> = self.servers.iter().copied().collect();
        let roles = &nodes[index].peer.roles;
        // etcd's ports open to single addresses, so it must know each worker that may call it.
        let serves_workers = roles.has(Role::Etcd) && self.cluster.network.cni.name == CniName::CalicoEtcd;
        if roles.has(Role::ControlPlane) || serves_workers {
            known.extend(&self.workers);
        } else if let Ok(at) = self.workers.binary_search(&index) {
            let ring = self.workers.len();
            known.extend([at + ring - 1, at + 1, at + 2].map(|neighbour| self.workers[neighbour % ring]));
        }
        known
            .into_iter()
            .filter(|other| *other != index)
            .map(|other| nodes[other].peer.clone())
            .collect()
    }

    fn etcd(&self, node: &Node) -> Result<Etcd> {
        let mut etcd = Etcd {
            mode: self.cluster.etcd.mode(),
            version: if let config::Etcd::Systemd { version, .. } = self.cluster.etcd {
                version
            } else {
                None
            },
            endpoints: Vec::new(),
            members: Vec::new(),
            client: TlsFiles::default(),
            data_dir: node.member.as_ref().map(|member| member.data_dir.clone()),
            founding_id: node
                .member
                .as_ref()
                .and_then(|_| self.lock.etcd_cluster_id())
                .map(|id| format!("{id:x}")),
            snapshots: self
                .cluster
                .snapshots
                .clone()
                .filter(|_| match self.cluster.etcd.mode() {
                    EtcdMode::External => node.peer.roles.has(Role::ControlPlane),
                    _ => node.member.is_some(),
                }),
        };
        if !Group::EtcdClients.includes(&node.peer.roles, &self.cluster.layout()) {
            return Ok(etcd);
        }
        let ours = |name: &str| format!("{}/{name}", paths::ETCD_CLIENT_PKI).parse::<HostPath>();
        let (ca_path, cert_path, key_path) = (ours("ca.crt")?, ours("client.crt")?, ours("client.key")?);
        if let config::Etcd::External {
            endpoints,
            ca,
            cert,
            key,
        } = &self.cluster.etcd
        {
            let place = |file: &Option<TlsFile>, ours| match file.as_ref()? {
                TlsFile::Shipped(_) => Some(ours),
                TlsFile::OnNodes(path) => Some(path.clone()),
            };
            etcd.endpoints = endpoints.clone();
            etcd.client = TlsFiles {
                ca: place(ca, ca_path),
                cert: place(cert, cert_path),
                key: place(key, key_path),
            };
        } else {
            etcd.members = self.members.clone();
            etcd.endpoints = self.members.iter().map(|member| member.client_url.clone()).collect();
            etcd.client = TlsFiles {
                ca: Some(ca_path),
                cert: Some(cert_path),
                key: Some(key_path),
            };
        }
        Ok(etcd)
    }
}

/// The shared kubelet settings, with the node's own over them.
fn kubelet_settings(cluster: &Cluster, node: &Node) -> Yaml {
    let mut settings = cluster.kubeadm.kubelet.clone().into();
    merge(&mut settings, &node.kubelet_patch.clone().into());
    settings
}

/// The settings that a joined node cannot take, and that only its rendered files would show.
fn immutable_settings(cluster: &Cluster, node: &Node) -> immutable::Values {
    let config = Yaml::from(cluster.kubeadm.cluster.clone());
    let mut values = immutable::Values::new();
    let mut set = |key: &str, given: Option<&str>| {
        values.extend(
            given
                .or(immutable::default_of(key))
                .map(|value| (key.to_owned(), value.to_owned())),
        );
    };
    if node.peer.roles.runs_kubelet() {
        let kubelet = kubelet_settings(cluster, node);
        let dns_domain = config["networking"]["dnsDomain"].as_str();
        set(immutable::DNS_DOMAIN, dns_domain);
        set(
            immutable::CLUSTER_DOMAIN,
            kubelet["clusterDomain"].as_str().or(dns_domain),
        );
        set(immutable::CPU_MANAGER_POLICY, kubelet["cpuManagerPolicy"].as_str());
        set(
            immutable::MEMORY_MANAGER_POLICY,
            kubelet["memoryManagerPolicy"].as_str(),
        );
        if node.peer.roles.has(Role::ControlPlane) {
            let api_server = &config["apiServer"];
            set(immutable::STATIC_POD_PATH, kubelet["staticPodPath"].as_str());
            set(immutable::ETCD_PREFIX, extra_arg(api_server, "etcd-prefix"));
            set(
                immutable::ENCRYPTION,
                extra_arg(api_server, "encryption-provider-config"),
            );
        }
    }
    match &cluster.etcd {
        _ if node.member.is_none() => {}
        config::Etcd::Systemd { settings, .. } => {
            set(immutable::ETCD_WAL_DIR, settings.get("wal-dir").map(String::as_str))
        }
        _ => {
            let stacked = &config["etcd"]["local"];
            let mut variables = stacked["extraEnvs"].as_sequence().into_iter().flatten();
            let from_variable = variables
                .rfind(|it| it["name"] == "ETCD_WAL_DIR")
                .and_then(|it| it["value"].as_str());
            set(
                immutable::STACKED_WAL_DIR,
                extra_arg(stacked, "wal-dir").or(from_variable),
            );
            set(immutable::STACKED_IMAGE_TAG, stacked["imageTag"].as_str());
        }
    }
    values
}
