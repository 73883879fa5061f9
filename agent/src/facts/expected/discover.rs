//! Works out the name, roles and cluster of a host without a bundle, from the files that kubeadm, the kubelet and the
//! CNI plugin have written.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Result;
use joinwright_model::cni::{Cni, CniName};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::net::Endpoint;
use joinwright_model::paths::KUBELET_KUBECONFIG;
use joinwright_model::plan::Etcd;
use joinwright_model::report::Phase;
use joinwright_model::static_pod::StaticPod;
use joinwright_model::versions::Version;

use super::description::{ExpectedOrigin, ExpectedState};
use super::discover_etcd;
use crate::host::files;
use crate::host::network::cni_files;
use crate::host::systemd::{self, flag_value};
use crate::kube::kubeadm::{manifest_path, read_kubelet_command, read_static_pod};
use crate::kube::kubeconfig::Kubeconfig;

/// Flags that describe a host without a bundle. They override what its files say.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Without a bundle")]
pub struct DiscoveryHints {
    /// What this host is, or is to become: control-plane, worker or etcd; may be repeated
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', conflicts_with = "bundle")]
    roles: Vec<Role>,
    /// The cluster's network plugin: flannel, calico, calico-etcd, cilium or none
    #[arg(long, conflicts_with = "bundle")]
    cni: Option<CniName>,
    /// The cluster's API server, as given to `kubeadm join`
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "bundle")]
    endpoint: Option<Endpoint>,
}

impl DiscoveryHints {
    /// Makes hints that give only the host's roles.
    pub fn with_roles(roles: Vec<Role>) -> Self {
        Self {
            roles,
            ..Self::default()
        }
    }

    /// Whether none of the flags was given.
    pub fn is_empty(&self) -> bool {
        self.roles.is_empty() && self.cni.is_none() && self.endpoint.is_none()
    }
}

impl ExpectedState {
    /// Describes the host from `hints` and its own files. If no `phase` is given, the files decide whether the node has
    /// joined.
    ///
    /// A file that cannot be read is skipped, and its error is kept in [`Self::read_errors`].
    pub fn discover(hints: &DiscoveryHints, phase: Option<Phase>) -> Self {
        let mut errors = ReadErrors::default();

        let kubeconfig = Kubeconfig::read_for_kubelet();
        let phase = phase.unwrap_or(detect_phase(&kubeconfig));
        let mut kubeconfig = errors.value_or_record(kubeconfig);
        let mut api_server = errors.value_or_record(read_static_pod("kube-apiserver"));
        let mut controller_manager = errors.value_or_record(read_static_pod("kube-controller-manager"));
        if phase != Phase::PostJoin {
            // Before the join, these files can only be left over from an earlier join.
            kubeconfig = None;
            api_server = None;
            controller_manager = None;
        }
        let api_server_command = api_server.as_ref().map(StaticPod::command_words).unwrap_or_default();
        let kubelet_command = errors.value_or_record(read_installed_kubelet_command());

        let mut roles = initial_roles(hints);
        let etcd = discover_etcd_and_its_role(phase, api_server.as_ref(), &mut roles);
        let pod_subnets = match &controller_manager {
            Some(pod) => parse_list(flag_value(&pod.command_words(), "cluster-cidr")),
            None => errors.value_or_record(cni_files::read_flannel_subnets()),
        };
        let cni = match hints.cni {
            Some(name) => Some(Cni::from(name)),
            None => errors.value_or_record(cni_files::detect_plugin()),
        };

        Self {
            origin: ExpectedOrigin::HostFiles { read_errors: errors.0 },
            phase,
            name: node_name(kubeconfig.as_ref()),
            addresses: node_addresses(&kubelet_command, &api_server_command),
            roles: roles.into_iter().collect(),
            cni,
            pod_subnets,
            service_subnets: parse_list(flag_value(&api_server_command, "service-cluster-ip-range")),
            version: api_server.as_ref().and_then(image_version),
            endpoint: hints
                .endpoint
                .clone()
                .or(kubeconfig.map(|kubeconfig| kubeconfig.server)),
            etcd,
            cluster_exists: false,
            join_certificate: None,
        }
    }
}

/// The messages of the reads that have failed.
#[derive(Default)]
struct ReadErrors(Vec<String>);

impl ReadErrors {
    /// Returns the value of `result`. If it is an error, records that and returns the default value.
    fn value_or_record<T: Default>(&mut self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.0.push(format!("{error:#}"));
            T::default()
        })
    }
}

/// Decides whether the node has joined, from the result of reading the kubelet's kubeconfig. A file that exists but
/// cannot be read counts as joined.
fn detect_phase(kubeconfig: &Result<Option<Kubeconfig>>) -> Phase {
    if !matches!(kubeconfig, Ok(None)) && files::exists(KUBELET_KUBECONFIG).unwrap_or(false) {
        Phase::PostJoin
    } else {
        Phase::PreJoin
    }
}

fn read_installed_kubelet_command() -> Result<Vec<String>> {
    if !systemd::is_running() {
        let no_unit = None;
        return read_kubelet_command(no_unit);
    }
    read_kubelet_command(systemd::show_units(&["kubelet.service"])?.first())
}

/// Returns the roles in `hints`. Without any, a host is a control plane if it has the API server's manifest.
fn initial_roles(hints: &DiscoveryHints) -> Vec<Role> {
    if !hints.roles.is_empty() {
        hints.roles.clone()
    } else if has_manifest("kube-apiserver") {
        vec![Role::ControlPlane]
    } else {
        vec![Role::Worker]
    }
}

/// Works out how this host reaches etcd. If it finds a member under systemd, it adds the etcd role to `roles`.
fn discover_etcd_and_its_role(phase: Phase, api_server: Option<&StaticPod>, roles: &mut Vec<Role>) -> Etcd {
    let mode = if roles.contains(&Role::Etcd) {
        EtcdMode::Systemd
    } else if phase == Phase::PostJoin && !has_manifest("etcd") {
        EtcdMode::External
    } else {
        EtcdMode::Stacked
    };
    let has_stacked_member = mode == EtcdMode::Stacked && roles.contains(&Role::ControlPlane);
    let api_server_command = api_server.map(StaticPod::command_words).unwrap_or_default();
    let etcd = discover_etcd::from_api_server_flags(&api_server_command, mode, has_stacked_member);

    if api_server.is_none() && mode != EtcdMode::Systemd {
        return etcd;
    }
    // A member whose settings cannot be read is ignored here, because the check `etcd.config` reports it.
    let Ok(Some(member)) = discover_etcd::find_local_member() else {
        return etcd;
    };
    if api_server.is_some() && !discover_etcd::endpoints_lead_to_cluster_of(&member, &etcd.endpoints) {
        return etcd;
    }

    let etcd = discover_etcd::with_settings_of_member(etcd, &member);
    if etcd.mode == EtcdMode::Systemd {
        roles.push(Role::Etcd);
    }
    etcd
}

fn has_manifest(static_pod_name: &str) -> bool {
    files::exists(&manifest_path(static_pod_name)).unwrap_or(false)
}

/// Returns the name in the kubelet's certificate, or else the host name in lower case, as the kubelet would use it.
fn node_name(kubeconfig: Option<&Kubeconfig>) -> String {
    if let Some(name) = kubeconfig.and_then(Kubeconfig::node_name) {
        return name;
    }
    let host_name = nix::unistd::gethostname().unwrap_or_default();
    host_name.to_string_lossy().to_lowercase()
}

fn node_addresses(kubelet_command: &[String], api_server_command: &[String]) -> Vec<IpAddr> {
    let address_list = flag_value(kubelet_command, "node-ip").or(flag_value(api_server_command, "advertise-address"));
    let mut addresses: Vec<IpAddr> = parse_list(address_list);
    addresses.retain(|address| !address.is_unspecified());
    addresses
}

/// Takes the version from the tag of the pod's image.
fn image_version(pod: &StaticPod) -> Option<Version> {
    Version::find_in(pod.image.rsplit('/').next()?)
}

/// Parses a flag's comma-separated value, and skips the items that are not valid.
fn parse_list<T: FromStr>(flag_value: Option<&str>) -> Vec<T> {
    let items = flag_value.unwrap_or_default().split(',');
    items.filter_map(|item| item.trim().parse().ok()).collect()
}
