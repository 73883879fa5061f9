//! Without a bundle: what the host's own files say that it is.

use std::str::FromStr;

use anyhow::Result;
use joinwright_model::cni::{Cni, CniName};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::net::Endpoint;
use joinwright_model::paths::KUBELET_KUBECONFIG;
use joinwright_model::report::Phase;
use joinwright_model::static_pod::StaticPod;
use joinwright_model::versions::Version;

use super::{Expected, discover_etcd as etcd};
use crate::host::files;
use crate::host::network::cni;
use crate::host::systemd;
use crate::host::systemd::flag;
use crate::kube::kubeadm::{Kubeconfig, MANIFESTS, kubelet_command, static_pod};

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Without a bundle")]
pub struct Hints {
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

impl Hints {
    pub fn of_roles(roles: Vec<Role>) -> Self {
        Self {
            roles,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.roles.is_empty() && self.cni.is_none() && self.endpoint.is_none()
    }
}

fn list<T: FromStr>(text: Option<&str>) -> Vec<T> {
    text.unwrap_or_default()
        .split(',')
        .filter_map(|item| item.trim().parse().ok())
        .collect()
}

/// Carries on past what cannot be read, and keeps the reason.
fn noting<T: Default>(unread: &mut Vec<String>, result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        unread.push(format!("{error:#}"));
        T::default()
    })
}

fn own_kubelet_command() -> Result<Vec<String>> {
    let units = if systemd::is_running() {
        systemd::units(&["kubelet.service"])?
    } else {
        Vec::new()
    };
    kubelet_command(units.first())
}

impl Expected {
    pub fn discover(hints: &Hints, phase: Option<Phase>) -> Self {
        let mut unread = Vec::new();
        let kubeconfig = Kubeconfig::of_kubelet();
        let joined = !matches!(kubeconfig, Ok(None)) && files::exists(KUBELET_KUBECONFIG).unwrap_or(false);
        let phase = phase.unwrap_or(if joined { Phase::PostJoin } else { Phase::PreJoin });
        let kubeconfig = noting(&mut unread, kubeconfig).filter(|_| phase == Phase::PostJoin);
        let mut pod = |name: &str| noting(&mut unread, static_pod(name)).filter(|_| phase == Phase::PostJoin);
        let (api, controllers) = (pod("kube-apiserver"), pod("kube-controller-manager"));
        let api_flags = api.as_ref().map(StaticPod::words).unwrap_or_default();
        let of_api = |name: &str| flag(&api_flags, name);
        let kubelet = noting(&mut unread, own_kubelet_command());

        let has_manifest = |name: &str| files::exists(&format!("{MANIFESTS}/{name}.yaml")).unwrap_or(false);
        let shown_role = if has_manifest("kube-apiserver") {
            Role::ControlPlane
        } else {
            Role::Worker
        };
        let mut roles = if hints.roles.is_empty() {
            vec![shown_role]
        } else {
            hints.roles.clone()
        };
        let mode = match phase {
            _ if roles.contains(&Role::Etcd) => EtcdMode::Systemd,
            Phase::PostJoin if !has_manifest("etcd") => EtcdMode::External,
            _ => EtcdMode::Stacked,
        };
        let to_be_stacked = mode == EtcdMode::Stacked && roles.contains(&Role::ControlPlane);
        let mut etcd = etcd::of_api(&api_flags, mode, to_be_stacked);
        // What cannot be read of a member is etcd.config's to report.
        if (api.is_some() || mode == EtcdMode::Systemd)
            && let Ok(Some(local)) = etcd::running_member()
            && (api.is_none() || etcd::is_used_by(&local, &etcd.endpoints))
        {
            etcd = etcd::with_member(etcd, &local);
            roles.extend((etcd.mode == EtcdMode::Systemd).then_some(Role::Etcd));
        }
        let host_name = || Some(nix::unistd::gethostname().ok()?.to_string_lossy().to_lowercase());
        let pod_subnets = match &controllers {
            Some(pod) => list(flag(&pod.words(), "cluster-cidr")),
            None => noting(&mut unread, cni::flannel_subnets()),
        };
        let mut addresses: Vec<std::net::IpAddr> = list(flag(&kubelet, "node-ip").or(of_api("advertise-address")));
        addresses.retain(|address| !address.is_unspecified());
        Self {
            phase,
            name: kubeconfig
                .as_ref()
                .and_then(Kubeconfig::node_name)
                .or_else(host_name)
                .unwrap_or_default(),
            addresses,
            cni: hints
                .cni
                .map(Cni::from)
                .or_else(|| noting(&mut unread, cni::installed())),
            pod_subnets,
            service_subnets: list(of_api("service-cluster-ip-range")),
            version: api
                .as_ref()
                .and_then(|pod| Version::find_in(pod.image.rsplit('/').next()?)),
            endpoint: hints
                .endpoint
                .clone()
                .or(kubeconfig.map(|kubeconfig| kubeconfig.server)),
            etcd,
            roles: roles.into_iter().collect(),
            origin: super::Origin::HostFiles { read_errors: unread },
            cluster_exists: false,
            pass: None,
        }
    }
}
