//! Checks the values of a parsed cluster file against each other, fills in the defaults, and builds the `Cluster`.
//!
//! One pass reports all problems. Each section is validated even if another has errors, and only the rules that need
//! an invalid value are skipped. A function here may return a value after reporting an error: `Cluster::read`
//! discards the cluster if there is any error.

/// The `agent` section.
mod agent;
/// The `cloudInit` section.
mod cloud_init;
/// Which folders are suitable for etcd's data and snapshots.
mod data_dir;
/// Reports values that must be unique but are repeated.
mod duplicates;
/// The `etcd` section.
mod etcd;
/// The `files` section.
mod files;
/// The `firewall` section.
mod firewall;
/// The `kubeadm` section, and a node's `kubeletConfiguration`.
mod kubeadm;
/// The `kubernetes` section: the version, the endpoint, and which control plane runs `kubeadm init`.
mod kubernetes;
/// `addons`, and the manifests of the CNI plugin.
mod manifests;
/// The `network` section.
mod network;
/// The names, addresses and roles in `nodes`, which most other rules need.
mod node_entries;
/// Builds the validated nodes, with their labels and taints.
mod nodes;
/// The `packages` section.
mod packages;
/// The `pools` section.
mod pools;
/// The `proxy` section.
mod proxy;
/// The `registryMirrors` section.
mod registries;
/// The `ssh` sections.
mod ssh;
/// `kubernetes.virtualIP`.
mod virtual_ip;

use std::collections::BTreeSet;
use std::time::Duration;

use joinwright_model::net::Endpoint;

use super::cluster::Cluster;
use super::parsed::ClusterFile;
use crate::yaml::Problems;
use node_entries::NodeEntries;

const DEFAULT_IMAGE_REPOSITORY: &str = "registry.k8s.io";
const DEFAULT_CERTIFICATE_VALIDITY: Duration = Duration::from_secs(365 * 24 * 3600);
const DEFAULT_CA_VALIDITY: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Validates every section. Returns `None` if a value that the cluster needs is missing or invalid.
pub fn validate(file: &ClusterFile, problems: &mut Problems) -> Option<Cluster> {
    // The order of these steps matters, because later ones use the results of earlier ones.
    let version = kubernetes::validate_version(file.kubernetes.get(), problems);
    let entries = NodeEntries::validate(&file.nodes, problems);
    let etcd_mode = etcd::mode(file, &entries);
    let mut files = files::validate(&file.files, problems);
    let kubeadm = kubeadm::validate(file.kubeadm.get(), version, etcd_mode, &entries, &mut files, problems);
    let (cni_manifests, addons) = manifests::validate(file, problems);
    let mut network = network::validate(
        &file.network,
        &entries,
        pools::sum_max_nodes(file),
        &kubeadm.cluster_configuration,
        problems,
    );
    if let Some(network) = &mut network {
        network.installs_cni = !cni_manifests.is_empty();
    }
    kubernetes::check_founder(file.kubernetes.get(), &entries, problems);
    let endpoint = kubernetes::validate_endpoint(file.kubernetes.located(), &entries, network.as_ref(), problems);
    let virtual_ip = virtual_ip::validate(file.kubernetes.get(), &entries, network.as_ref(), problems);
    let etcd = etcd::validate(file, etcd_mode, version, &entries, problems);
    ssh::check_top_level(file.ssh.get(), problems);
    let nodes = nodes::validate(file, &entries, network.as_ref(), etcd_mode, &kubeadm, &files, problems);
    let pools = pools::validate(file, &entries, network.as_mut(), &files, problems);
    let valid_nodes = nodes.as_deref().unwrap_or_default();
    let snapshots = etcd::validate_snapshots(file.etcd.get(), etcd_mode, valid_nodes, problems);

    // These steps are independent of each other.
    let firewall = firewall::validate(file.firewall.get(), problems);
    let agent = agent::validate(file.agent.get(), problems);
    let agent_sources = agent::validate_sources(file.agent.get(), problems);
    let packages = packages::validate(file.packages.get(), version, problems);
    let proxy = proxy::validate(&file.proxy, problems);
    let registry_mirrors = registries::validate(&file.registry_mirrors, problems);
    let cloud_init = cloud_init::validate(file.cloud_init.get(), problems);

    // The remaining settings were fully checked when they were parsed.
    let kubernetes = file.kubernetes.get()?;
    let image_repository = match kubernetes.image_repository.get() {
        Some(repository) => repository.0.clone(),
        None => DEFAULT_IMAGE_REPOSITORY.to_owned(),
    };
    let mut extra_sans: BTreeSet<_> = kubernetes
        .extra_sans
        .items()
        .iter()
        .map(|name| name.0.clone())
        .collect();
    // kubeadm adds only the endpoint, which may be a name.
    if virtual_ip != endpoint.as_ref().and_then(Endpoint::address) {
        extra_sans.extend(virtual_ip.map(|address| address.to_string()));
    }
    let converge = file.converge.get().map(|converge| joinwright_model::plan::Converge {
        worker_batch_size: converge.worker_batch_size.get().map(|size| size.0),
        delete_empty_dir_data: converge.delete_empty_dir_data.get() == Some(&true),
    });
    let certificate_validity = file.pki.get().and_then(|pki| pki.validity.get());
    let ca_validity = file.pki.get().and_then(|pki| pki.ca_validity.get());

    Some(Cluster {
        name: file.name.get()?.clone(),
        version: version?,
        endpoint: endpoint?,
        virtual_ip,
        founder: kubernetes.founder.get().cloned(),
        // An adopted cluster is one that was initialised without joinwright.
        is_adopted: kubernetes.adopted.is_true(),
        has_bootstrap_token: kubernetes.bootstrap_token.is_true(),
        image_repository,
        extra_sans,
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
        converge: converge.unwrap_or_default(),
        certificate_validity: certificate_validity.map_or(DEFAULT_CERTIFICATE_VALIDITY, |validity| validity.0),
        ca_validity: ca_validity.map_or(DEFAULT_CA_VALIDITY, |validity| validity.0),
        nodes: nodes?,
        pools,
        kubeadm,
        cni_manifests,
        addons,
        files,
    })
}
