//! Works out each node's [`Plan`]: the settings that joinwright-agent needs on that node.
//!
//! A plan is stored as node.json in the node's bundle, the folder of files that is delivered to its host.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use joinwright_common::sha256_hex;
use joinwright_model::cni::CniName;
use joinwright_model::immutable;
use joinwright_model::labels::Taint;
use joinwright_model::names::{EtcdMode, NodeName, Role};
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::{self, HostPath};
use joinwright_model::plan::{ClusterNode, Etcd, EtcdMember, Kubernetes, Labels, Plan, TlsFiles};
use joinwright_model::pool::Pool;
use joinwright_model::ports::{self, HostGroup};
use serde_yaml::Value as Yaml;

use crate::config::{self, Cluster, Node, TlsFile, find_extra_arg, merge_settings};
use crate::inputs;
use crate::state::lock::LockFile;

/// The number of hex digits in the digest of a setting. A setting may contain a password, and a longer digest could be
/// used to confirm a guess at that password.
const DIGEST_LENGTH: usize = 6;

/// Builds the nodes' plans. The parts that all plans share are computed once, in `new`.
pub struct Planner<'a> {
    cluster: &'a Cluster,
    /// `cluster.lock`, which records what earlier renders decided.
    lock: &'a LockFile,
    ca_hash: String,
    /// Indexes into `cluster.nodes` of the control planes and the etcd hosts.
    control_plane_and_etcd_indexes: Vec<usize>,
    /// Indexes into `cluster.nodes` of the nodes that are only workers.
    worker_only_indexes: Vec<usize>,
    etcd_members: Vec<EtcdMember>,
    any_kubelet_requests_serving_certificate: bool,
}

impl<'a> Planner<'a> {
    /// Creates a planner. `ca_hash` is the fingerprint with which a joining node verifies the cluster's CA.
    pub fn new(cluster: &'a Cluster, lock: &'a LockFile, ca_hash: String) -> Self {
        let nodes = &cluster.nodes;
        let (worker_only_indexes, control_plane_and_etcd_indexes) =
            (0..nodes.len()).partition(|&index| nodes[index].identity.roles.is_worker_only());
        let etcd_members = nodes
            .iter()
            .filter_map(|node| etcd_member(cluster, lock, node))
            .collect();
        Self {
            cluster,
            lock,
            ca_hash,
            control_plane_and_etcd_indexes,
            worker_only_indexes,
            etcd_members,
            any_kubelet_requests_serving_certificate: cluster
                .nodes_and_pool_templates()
                .any(|node| requests_serving_certificate(cluster, node)),
        }
    }

    /// Builds the plan of a node, or of a pool's template.
    pub fn plan(&self, node: &Node) -> Result<Plan> {
        let cluster = self.cluster;
        let roles = &node.identity.roles;

        let mut peer_labels = BTreeMap::new();
        let mut peer_taints = BTreeMap::new();
        let mut pools = Vec::new();
        if roles.has(Role::ControlPlane) {
            pools.extend(cluster.pools.iter().map(|pool| pool_settings(cluster, pool)));
            peer_labels = self.restricted_labels_of_peers(node);
            peer_taints = self.taints_of_peers(node);
        }
        // The keys of agents that no longer belong to the cluster.
        let revoked_agent_keys = if roles.is_worker_only() {
            Vec::new()
        } else {
            self.lock.revoked_agent_keys.iter().cloned().collect()
        };
        let own_pool = cluster.pool_with_bundle(&node.identity.name);
        Ok(Plan {
            cluster: cluster.name.clone(),
            node: node.identity.clone(),
            own_pool: own_pool.map(|pool| pool.identity.clone()),
            pools,
            labels: node.labels.clone(),
            peer_labels,
            taints: node.taints.clone(),
            peer_taints,
            converge: if roles.has(Role::ControlPlane) {
                cluster.converge
            } else {
                Default::default()
            },
            kubernetes: self.kubernetes_settings(node)?,
            network: cluster.network.clone(),
            etcd: self.etcd_settings(node)?,
            peers: self.peers(node),
            revoked_agent_keys,
            firewall: cluster.firewall.for_roles(roles),
            agent: cluster.agent.clone(),
            packages: cluster.packages.clone(),
            addons: if roles.has(Role::ControlPlane) {
                inputs::list_addons(cluster)?
            } else {
                Vec::new()
            },
            digests: setting_digests(cluster, node)?,
            immutable: immutable_settings(cluster, node),
        })
    }

    fn kubernetes_settings(&self, node: &Node) -> Result<Kubernetes> {
        let cluster = self.cluster;
        let roles = &node.identity.roles;
        // The founder is the control plane that runs `kubeadm init`.
        let is_founder = roles.has(Role::ControlPlane) && self.lock.founder.as_ref() == Some(&node.identity.name);

        let mut init_config = None;
        let mut join_config = None;
        if is_founder {
            // The founder also gets a join config, so that it can rejoin after its host is reinstalled.
            init_config = Some(paths::KUBEADM_CONFIG.parse()?);
            join_config = Some(paths::KUBEADM_REJOIN.parse()?);
        } else if roles.runs_kubelet() {
            join_config = Some(paths::KUBEADM_CONFIG.parse()?);
        }
        Ok(Kubernetes {
            version: cluster.version,
            endpoint: cluster.endpoint.clone(),
            virtual_ip: cluster.virtual_ip,
            founder: self.lock.founder.clone(),
            image_repository: cluster.image_repository.clone(),
            ca_hash: self.ca_hash.clone(),
            kube_proxy: cluster.kubeadm.runs_kube_proxy(),
            kube_proxy_mode: cluster.kubeadm.kube_proxy_mode(),
            ignore_preflight_errors: cluster.kubeadm.ignore_preflight_errors.clone(),
            kubelet: serde_yaml::from_value(kubelet_settings(cluster, node))?,
            kubelet_extra_args: node.kubelet_extra_args.clone(),
            approves_serving_certificates: if roles.has(Role::ControlPlane) {
                self.any_kubelet_requests_serving_certificate
            } else {
                requests_serving_certificate(cluster, node)
            },
            init_config,
            join_config,
        })
    }

    /// Returns the labels that `control_plane` has to set on the other Nodes, because a kubelet may not set them on its
    /// own Node.
    fn restricted_labels_of_peers(&self, control_plane: &Node) -> BTreeMap<NodeName, Labels> {
        let mut labels_by_node = BTreeMap::new();
        for node in &self.cluster.nodes {
            let labels = node.restricted_labels();
            if !labels.is_empty() && node.identity.name != control_plane.identity.name {
                labels_by_node.insert(node.identity.name.clone(), labels);
            }
        }
        labels_by_node
    }

    /// Returns the taints of the other nodes. A kubelet may not change its own Node's taints after the join.
    fn taints_of_peers(&self, control_plane: &Node) -> BTreeMap<NodeName, Vec<Taint>> {
        let nodes = self.cluster.nodes.iter();
        nodes
            .filter(|node| !node.taints.is_empty() && node.identity.name != control_plane.identity.name)
            .map(|node| (node.identity.name.clone(), node.taints.clone()))
            .collect()
    }

    /// Returns the peers of `node`: the other nodes that its plan lists.
    ///
    /// Every plan lists the control planes and the etcd hosts. A control plane's plan also lists all workers. A
    /// worker's plan lists only three other workers, so that it does not grow with the cluster. A pool's lists none.
    fn peers(&self, node: &Node) -> Vec<ClusterNode> {
        let nodes = &self.cluster.nodes;
        let name = &node.identity.name;
        let roles = &node.identity.roles;
        let compare_name = |index: &usize| nodes[*index].identity.name.cmp(name);
        // With calico-etcd, workers connect to etcd. An etcd host must then list them all, because its firewall opens
        // etcd's ports to individual addresses only.
        let serves_etcd_to_workers = roles.has(Role::Etcd) && self.cluster.network.cni.name == CniName::CalicoEtcd;

        let mut peer_indexes: BTreeSet<usize> = self.control_plane_and_etcd_indexes.iter().copied().collect();
        if roles.has(Role::ControlPlane) || serves_etcd_to_workers {
            peer_indexes.extend(&self.worker_only_indexes);
        } else if let Ok(position) = self.worker_only_indexes.binary_search_by(compare_name) {
            let worker_count = self.worker_only_indexes.len();
            // The workers form a ring in the order of their names. Take the previous worker and the next two.
            for neighbour in [position + worker_count - 1, position + 1, position + 2] {
                peer_indexes.insert(self.worker_only_indexes[neighbour % worker_count]);
            }
        }
        peer_indexes.retain(|index| compare_name(index).is_ne());
        peer_indexes
            .into_iter()
            .map(|peer_index| nodes[peer_index].identity.clone())
            .collect()
    }

    fn etcd_settings(&self, node: &Node) -> Result<Etcd> {
        let cluster = self.cluster;
        let mut etcd = Etcd {
            mode: cluster.etcd.mode(),
            version: None,
            endpoints: Vec::new(),
            members: Vec::new(),
            client: TlsFiles::default(),
            data_dir: None,
            initial_cluster_id: None,
            snapshots: None,
        };
        if let config::Etcd::Systemd { version, .. } = cluster.etcd {
            etcd.version = version;
        }
        if let Some(member) = &node.etcd_member {
            etcd.data_dir = Some(member.data_dir.clone());
            etcd.initial_cluster_id = self.lock.initial_etcd_cluster_id().map(|id| format!("{id:x}"));
        }

        let takes_snapshots = match etcd.mode {
            EtcdMode::External => node.identity.roles.has(Role::ControlPlane),
            _ => node.etcd_member.is_some(),
        };
        if takes_snapshots {
            etcd.snapshots = cluster.snapshots.clone();
        }
        if HostGroup::EtcdClients.includes(&node.identity.roles, &cluster.port_layout()) {
            self.add_etcd_client_settings(&mut etcd)?;
        }
        Ok(etcd)
    }

    /// Adds what a client needs to connect to etcd: the endpoints and the paths of its TLS files.
    fn add_etcd_client_settings(&self, etcd: &mut Etcd) -> Result<()> {
        let ca_path = etcd_client_path("ca.crt")?;
        let cert_path = etcd_client_path("client.crt")?;
        let key_path = etcd_client_path("client.key")?;

        if let config::Etcd::External {
            endpoints,
            ca,
            cert,
            key,
        } = &self.cluster.etcd
        {
            etcd.endpoints = endpoints.clone();
            etcd.client = TlsFiles {
                ca: path_on_host(ca.as_ref(), ca_path),
                cert: path_on_host(cert.as_ref(), cert_path),
                key: path_on_host(key.as_ref(), key_path),
            };
        } else {
            etcd.members = self.etcd_members.clone();
            etcd.endpoints = etcd.members.iter().map(|member| member.client_url.clone()).collect();
            etcd.client = TlsFiles {
                ca: Some(ca_path),
                cert: Some(cert_path),
                key: Some(key_path),
            };
        }
        Ok(())
    }
}

/// What the control planes need to know about a pool.
fn pool_settings(cluster: &Cluster, pool: &config::Pool) -> Pool {
    Pool {
        identity: pool.identity.clone(),
        labels: pool.template.restricted_labels(),
        taints: pool.template.taints.clone(),
        max_nodes: pool.max_nodes,
        remove_silent_after_seconds: pool.remove_silent_after.map(|duration| duration.as_secs()),
        certificate_validity_seconds: cluster.certificate_validity.as_secs(),
    }
}

/// The etcd member that runs on `node`, if there is one.
fn etcd_member(cluster: &Cluster, lock: &LockFile, node: &Node) -> Option<EtcdMember> {
    let name = node.etcd_member.as_ref()?.name.clone();
    let address = node.identity.addresses.primary();
    let peer_url = EtcdUrl::https(address, ports::ETCD_PEER);
    // An initial member starts the new etcd cluster, and the others join it. With stacked etcd, the only initial member
    // is on the founder, which runs `kubeadm init`.
    let initial = match cluster.etcd.mode() {
        EtcdMode::Stacked => lock.founder.as_ref() == Some(&node.identity.name),
        _ => lock.is_initial_etcd_member(&name, &peer_url),
    };
    Some(EtcdMember {
        name,
        node: node.identity.name.clone(),
        peer_url,
        client_url: EtcdUrl::https(address, ports::ETCD_CLIENT),
        initial,
    })
}

fn etcd_client_path(file_name: &str) -> Result<HostPath> {
    Ok(format!("{}/{file_name}", paths::ETCD_CLIENT_PKI).parse()?)
}

/// Returns the path on the host of a TLS file for an external etcd. A file that is delivered in the bundle is installed
/// at `path_if_bundled`.
fn path_on_host(file: Option<&TlsFile>, path_if_bundled: HostPath) -> Option<HostPath> {
    match file? {
        TlsFile::Bundled(_) => Some(path_if_bundled),
        TlsFile::OnHosts(path) => Some(path.clone()),
    }
}

/// Returns digests (short hashes) of the cluster-wide settings that affect this node, by their keys in the cluster
/// file.
///
/// The agents compare them to find nodes whose bundles disagree.
fn setting_digests(cluster: &Cluster, node: &Node) -> Result<BTreeMap<String, String>> {
    let roles = &node.identity.roles;
    let kubeadm = &cluster.kubeadm;
    let mut digests = BTreeMap::new();
    let mut add = |key: &str, value: &[u8]| {
        digests.insert(
            key.to_owned(),
            format!("digest {}", &sha256_hex(value)[..DIGEST_LENGTH]),
        );
    };

    add("firewall.extraPorts", &cluster.firewall.extra_ports_json()?);
    if roles.runs_kubelet() {
        let shared_kubeadm_settings = (
            &kubeadm.kubelet,
            &kubeadm.kube_proxy,
            &kubeadm.skipped_init_phases,
            &kubeadm.skipped_join_phases,
        );
        add("kubeadm", &serde_json::to_vec(&shared_kubeadm_settings)?);
    }
    if roles.has(Role::ControlPlane) {
        add(
            "kubeadm.clusterConfiguration",
            &serde_json::to_vec(&kubeadm.cluster_configuration)?,
        );
        add("kubernetes.extraSANs", &serde_json::to_vec(&cluster.extra_sans)?);
    }
    match &cluster.etcd {
        config::Etcd::Systemd {
            version,
            token,
            settings,
        } if node.etcd_member.is_some() => {
            add("etcd.version", &serde_json::to_vec(version)?);
            add("etcd.token", token.as_bytes());
            add("etcd.settings", &serde_json::to_vec(settings)?);
        }
        config::Etcd::External { endpoints, .. } if roles.has(Role::ControlPlane) => {
            add("etcd.endpoints", &serde_json::to_vec(endpoints)?);
        }
        _ => {}
    }
    Ok(digests)
}

/// The cluster's kubelet settings, with the node's own merged over them.
fn kubelet_settings(cluster: &Cluster, node: &Node) -> Yaml {
    let mut settings = cluster.kubeadm.kubelet.clone().into();
    merge_settings(&mut settings, &node.kubelet_patch.clone().into());
    settings
}

/// Whether the node's kubelet asks the cluster for its serving certificate.
fn requests_serving_certificate(cluster: &Cluster, node: &Node) -> bool {
    const KEY: &str = "serverTLSBootstrap";
    let setting = node.kubelet_patch.get(KEY).or(cluster.kubeadm.kubelet.get(KEY));
    node.identity.roles.runs_kubelet() && setting.is_some_and(|value| *value == true)
}

/// Returns the node's immutable settings, which cannot be changed once the node has joined.
///
/// Those that already have their own field in the plan are left out.
fn immutable_settings(cluster: &Cluster, node: &Node) -> immutable::ImmutableValues {
    let cluster_config = Yaml::from(cluster.kubeadm.cluster_configuration.clone());
    let mut values = immutable::ImmutableValues::new();
    let mut set = |key: &str, configured: Option<&str>| {
        if let Some(value) = configured.or(immutable::default_value(key)) {
            values.insert(key.to_owned(), value.to_owned());
        }
    };

    if node.identity.roles.runs_kubelet() {
        let kubelet = kubelet_settings(cluster, node);
        let dns_domain = cluster_config["networking"]["dnsDomain"].as_str();
        let cluster_domain = kubelet["clusterDomain"].as_str().or(dns_domain);
        set(immutable::DNS_DOMAIN, dns_domain);
        set(immutable::CLUSTER_DOMAIN, cluster_domain);
        set(immutable::CPU_MANAGER_POLICY, kubelet["cpuManagerPolicy"].as_str());
        set(
            immutable::MEMORY_MANAGER_POLICY,
            kubelet["memoryManagerPolicy"].as_str(),
        );

        if node.identity.roles.has(Role::ControlPlane) {
            let api_server = &cluster_config["apiServer"];
            set(immutable::STATIC_POD_PATH, kubelet["staticPodPath"].as_str());
            set(immutable::ETCD_PREFIX, find_extra_arg(api_server, "etcd-prefix"));
            set(
                immutable::ENCRYPTION_PROVIDER_CONFIG,
                find_extra_arg(api_server, "encryption-provider-config"),
            );
        }
    }

    if node.etcd_member.is_some() {
        if let config::Etcd::Systemd { settings, .. } = &cluster.etcd {
            set(immutable::ETCD_WAL_DIR, settings.get("wal-dir").map(String::as_str));
        } else {
            let local_etcd = &cluster_config["etcd"]["local"];
            let wal_dir = find_extra_arg(local_etcd, "wal-dir").or(extra_env(local_etcd, "ETCD_WAL_DIR"));
            set(immutable::STACKED_ETCD_WAL_DIR, wal_dir);
            set(immutable::STACKED_ETCD_IMAGE_TAG, local_etcd["imageTag"].as_str());
        }
    }
    values
}

/// The last value that a component's `extraEnvs` gives to the variable `name`.
fn extra_env<'a>(component: &'a Yaml, name: &str) -> Option<&'a str> {
    let variables = component["extraEnvs"].as_sequence()?;
    let variable = variables.iter().rfind(|variable| variable["name"] == name)?;
    variable["value"].as_str()
}
