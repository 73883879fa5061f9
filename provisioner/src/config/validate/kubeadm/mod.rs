//! Rules for the `kubeadm:` settings: none may contradict what is rendered.

pub mod component_keys;
pub mod convert;

use joinwright_model::Invalid;
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::HostPath;
use joinwright_model::versions::{self, KubeadmApi, NEWEST_KUBERNETES_MINOR, Version};
use serde_yaml::{Mapping, Value as Yaml};

use super::nodes::Hosts;
use crate::config::{Kubeadm, parsed};
use crate::yaml::{Field, FreeForm, Problems};
use component_keys::{KUBE_PROXY, KUBELET, warn_of_others};
use convert::{Converter, Setting};

/// Paths that are rendered, each group with where to make the change instead.
type Rendered = &'static [(&'static [&'static str], &'static str)];

const HEADER: (&[&str], &str) = (
    &["apiVersion", "kind"],
    "Remove it: it follows from kubernetes.version.",
);
const FIXED_PORT: &str = "Remove it: the port table and the checks rely on the standard port.";

#[rustfmt::skip]
const RENDERED_IN_CLUSTER: Rendered = &[
    HEADER,
    (&["clusterName"], "Set `name`."),
    (&["kubernetesVersion"], "Set `kubernetes.version`."),
    (&["controlPlaneEndpoint"], "Set `kubernetes.endpoint`."),
    (&["imageRepository"], "Set `kubernetes.imageRepository`."),
    (&["networking.podSubnet", "controllerManager.extraArgs.cluster-cidr"], "Set `network.podSubnet`."),
    (
        &["networking.serviceSubnet", "apiServer.extraArgs.service-cluster-ip-range",
            "controllerManager.extraArgs.service-cluster-ip-range"],
        "Set `network.serviceSubnet`.",
    ),
    (&["certificatesDir"], "Remove it: the CAs are installed in /etc/kubernetes/pki."),
    (&["apiServer.extraArgs.advertise-address"], "Remove it: each control plane advertises its own `address`."),
    (&["apiServer.extraArgs.secure-port", "controllerManager.extraArgs.secure-port", "scheduler.extraArgs.secure-port"], FIXED_PORT),
    (
        &["etcd.external", "apiServer.extraArgs.etcd-servers", "apiServer.extraArgs.etcd-cafile",
            "apiServer.extraArgs.etcd-certfile", "apiServer.extraArgs.etcd-keyfile"],
        "Describe etcd under the top-level `etcd`.",
    ),
    (
        &["etcd.local.extraArgs.name", "etcd.local.extraArgs.initial-cluster", "etcd.local.extraArgs.initial-cluster-state",
            "etcd.local.extraArgs.initial-advertise-peer-urls", "etcd.local.extraArgs.advertise-client-urls"],
        "Remove it: kubeadm sets it for each member.",
    ),
    (&["etcd.local.extraArgs.data-dir"], "Set `dataDir` beside `extraArgs`."),
];
const RENDERED_IN_KUBELET: Rendered = &[HEADER, (&["port", "healthzPort"], FIXED_PORT)];
const RENDERED_IN_KUBE_PROXY: Rendered = &[
    HEADER,
    (&["clusterCIDR"], "Set `network.podSubnet`."),
    (&["hostnameOverride"], "Remove it: every node would take this name."),
];

/// ClusterConfiguration's fields. `kubeadm init` passes over any other with a mere warning.
/// One marked `+` came with v1beta4, and one marked `-` went with it.
#[rustfmt::skip]
const FIELDS: &[(&str, &[&str])] = &[
    ("", &["apiServer", "apiVersion", "+caCertificateValidityPeriod", "+certificateValidityPeriod", "certificatesDir",
        "clusterName", "controlPlaneEndpoint", "controllerManager", "dns", "+encryptionAlgorithm", "etcd", "featureGates",
        "imageRepository", "kind", "kubernetesVersion", "networking", "+proxy", "scheduler"]),
    ("apiServer", &["certSANs", "extraArgs", "+extraEnvs", "extraVolumes", "-timeoutForControlPlane"]),
    ("controllerManager", &["extraArgs", "+extraEnvs", "extraVolumes"]),
    ("scheduler", &["extraArgs", "+extraEnvs", "extraVolumes"]),
    ("dns", &["+disabled", "imageRepository", "imageTag"]),
    ("proxy", &["disabled"]),
    ("networking", &["dnsDomain", "podSubnet", "serviceSubnet"]),
    ("etcd", &["external", "local"]),
    ("etcd.local", &["dataDir", "extraArgs", "+extraEnvs", "imageRepository", "imageTag", "peerCertSANs", "serverCertSANs"]),
];

#[rustfmt::skip]
const INIT_PHASES: &[&str] = &[
    "preflight", "certs", "certs/ca", "certs/apiserver", "certs/apiserver-kubelet-client", "certs/front-proxy-ca",
    "certs/front-proxy-client", "certs/etcd-ca", "certs/etcd-server", "certs/etcd-peer", "certs/etcd-healthcheck-client",
    "certs/apiserver-etcd-client", "certs/sa", "kubeconfig", "kubeconfig/admin", "kubeconfig/super-admin",
    "kubeconfig/kubelet", "kubeconfig/controller-manager", "kubeconfig/scheduler", "etcd", "etcd/local", "control-plane",
    "control-plane/apiserver", "control-plane/controller-manager", "control-plane/scheduler", "kubelet-start",
    "wait-control-plane", "upload-config", "upload-config/kubeadm", "upload-config/kubelet", "upload-certs",
    "mark-control-plane", "bootstrap-token", "kubelet-finalize", "kubelet-finalize/enable-client-cert-rotation", "addon",
    "addon/coredns", "addon/kube-proxy", "show-join-command",
];
#[rustfmt::skip]
const JOIN_PHASES: &[&str] = &[
    "preflight", "control-plane-prepare", "control-plane-prepare/download-certs", "control-plane-prepare/certs",
    "control-plane-prepare/kubeconfig", "control-plane-prepare/control-plane", "check-etcd", "kubelet-start", "etcd-join",
    "kubelet-wait-bootstrap", "control-plane-join", "control-plane-join/etcd", "control-plane-join/mark-control-plane",
    "wait-control-plane",
];
/// The phases that not every kubeadm has, each with the first minor that does.
const LATER_PHASES: &[(&str, u32)] = &[
    ("kubelet-finalize/enable-client-cert-rotation", 31),
    ("etcd-join", 31),
    ("kubelet-wait-bootstrap", 31),
];

pub fn validate(
    typed: Option<&parsed::Kubeadm>,
    version: Option<Version>,
    etcd_mode: Option<EtcdMode>,
    hosts: &Hosts<'_>,
    problems: &mut Problems,
) -> Kubeadm {
    let Some(typed) = typed else { return Kubeadm::default() };
    let api = version.map_or(KubeadmApi::V1beta4, |version| versions::Kubeadm::of(version).api);
    let shared = |setting: &Setting| refuse_one_nodes_address(setting, hosts);
    let in_cluster =
        |setting: &Setting| check_cluster_field(setting, version, etcd_mode).and_then(|()| shared(setting));
    let in_kubelet = |setting: &Setting| check_kubelet_field(setting).and_then(|()| shared(setting));
    let in_proxy = |setting: &Setting| check_proxy_field(setting).and_then(|()| shared(setting));
    let mut kubeadm = Kubeadm {
        cluster: document(
            &typed.cluster_configuration,
            api,
            RENDERED_IN_CLUSTER,
            in_cluster,
            problems,
        ),
        kubelet: document(
            &typed.kubelet_configuration,
            api,
            RENDERED_IN_KUBELET,
            in_kubelet,
            problems,
        ),
        kube_proxy: document(
            &typed.kube_proxy_configuration,
            api,
            RENDERED_IN_KUBE_PROXY,
            in_proxy,
            problems,
        ),
        ..Kubeadm::default()
    };
    warn_of_others(&typed.kubelet_configuration, KUBELET, problems);
    warn_of_others(&typed.kube_proxy_configuration, KUBE_PROXY, problems);
    for phase in typed.skip_phases.items() {
        let name = phase.value.0.as_str();
        let (in_init, in_join) = (INIT_PHASES.contains(&name), JOIN_PHASES.contains(&name));
        kubeadm.skip_in_init.extend(in_init.then(|| name.to_owned()));
        kubeadm.skip_in_join.extend(in_join.then(|| name.to_owned()));
        let first = LATER_PHASES
            .iter()
            .find(|(later, _)| *later == name)
            .map_or(0, |(_, minor)| *minor);
        if let Some(version) = version.filter(|version| version.minor < first) {
            problems.error(
                &phase.place,
                format!("kubeadm {version} lacks this phase"),
                format!("It came with 1.{first}."),
            );
        }
        if !in_init && !in_join {
            problems.invalid(
                &phase.place,
                Invalid::unknown("kubeadm phase", name, &[INIT_PHASES, JOIN_PHASES].concat()),
            );
        }
    }
    kubeadm
}

pub fn kubelet_patch(typed: &Field<FreeForm>, problems: &mut Problems) -> Mapping {
    warn_of_others(typed, KUBELET, problems);
    document(
        typed,
        KubeadmApi::V1beta4,
        RENDERED_IN_KUBELET,
        check_kubelet_field,
        problems,
    )
}

/// The last value of a component's flag, in either API version.
pub fn extra_arg<'a>(component: &'a Yaml, name: &str) -> Option<&'a str> {
    match &component["extraArgs"] {
        Yaml::Sequence(list) => list.iter().rfind(|argument| argument["name"] == name)?["value"].as_str(),
        map => map[name].as_str(),
    }
}

impl Kubeadm {
    pub fn runs_kube_proxy(&self) -> bool {
        let disabled = self.cluster.get("proxy").is_some_and(|proxy| proxy["disabled"] == true);
        !disabled && !self.skips_addon("kube-proxy")
    }

    pub fn skips_addon(&self, name: &str) -> bool {
        self.skip_in_init.contains("addon") || self.skip_in_init.contains(&format!("addon/{name}"))
    }
}

fn document(
    typed: &Field<FreeForm>,
    api: KubeadmApi,
    rendered: Rendered,
    check: impl Fn(&Setting) -> Result<(), Invalid>,
    problems: &mut Problems,
) -> Mapping {
    let Some(typed) = typed.at() else { return Mapping::new() };
    let mut converter = Converter {
        api,
        problems,
        settings: Vec::new(),
    };
    let document = converter.convert(&typed.value.0, "", &typed.place, false);
    for setting in converter.settings {
        let outcome = match rendered
            .iter()
            .find(|(paths, _)| paths.contains(&setting.path.as_str()))
        {
            Some((_, advice)) => Err(Invalid::new("this would contradict the rendered config", *advice)),
            None => check(&setting),
        };
        problems.accept(&setting.place, outcome);
    }
    if let Yaml::Mapping(map) = document {
        map
    } else {
        Mapping::new()
    }
}

/// Every node gets these settings, and the others could not listen on that address.
fn refuse_one_nodes_address(setting: &Setting, hosts: &Hosts<'_>) -> Result<(), Invalid> {
    let name = setting.path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let names_itself = name == "address" || ["bind", "listen", "advertise"].iter().any(|word| name.contains(word));
    match setting
        .text
        .as_deref()
        .filter(|_| names_itself)
        .and_then(|text| hosts.mentioned_in(text))
    {
        Some(host) => Err(Invalid::new(
            format!("this is {}'s address, but the setting is for every node", host.name()),
            "Use 0.0.0.0 or 127.0.0.1. A kubelet setting can also go under that node's kubeletConfiguration.",
        )),
        None => Ok(()),
    }
}

/// The settings that the plan repeats for the agent's checks.
fn check_kubelet_field(setting: &Setting) -> Result<(), Invalid> {
    let advice = match (setting.path.as_str(), &setting.value) {
        ("cgroupDriver", value) if value != "systemd" && value != "cgroupfs" => "Write `systemd` or `cgroupfs`.",
        ("failSwapOn" | "failCgroupV1", value) if !value.is_bool() => "Write `true` or `false`, without quotes.",
        ("resolvConf", value) if !value.is_string() => "Write a path.",
        ("maxPods", value) if !value.is_u64() => "Write a whole number.",
        ("evictionHard", value) if !value.is_mapping() => "Write a map, such as {nodefs.available: 10%}.",
        (path, value) if path.starts_with("evictionHard.") && !value.is_string() => "Write a size or a percentage.",
        _ => return Ok(()),
    };
    Err(Invalid::new("the kubelet does not start with this", advice))
}

/// kubeadm passes any mode on, and kube-proxy then does not start.
fn check_proxy_field(setting: &Setting) -> Result<(), Invalid> {
    const MODES: &[&str] = &["iptables", "ipvs", "nftables"];
    let mode = setting
        .text
        .as_deref()
        .filter(|mode| setting.path == "mode" && !mode.is_empty() && !MODES.contains(mode));
    mode.map_or(Ok(()), |mode| Err(Invalid::unknown("kube-proxy mode", mode, MODES)))
}

fn check_cluster_field(
    setting: &Setting,
    version: Option<Version>,
    etcd_mode: Option<EtcdMode>,
) -> Result<(), Invalid> {
    let (path, text) = (setting.path.as_str(), setting.text.as_deref());
    if let Some(mode) = etcd_mode.filter(|mode| path == "etcd.local" && *mode != EtcdMode::Stacked) {
        return Err(Invalid::new(
            format!("this is for stacked etcd, and the mode is {mode}"),
            "Use the top-level `etcd`.",
        ));
    }
    let forces_a_new_cluster = match path {
        "etcd.local.extraArgs.force-new-cluster" => text != Some("false"),
        "etcd.local.extraEnvs[].name" => text == Some("ETCD_FORCE_NEW_CLUSTER"),
        _ => false,
    };
    if forces_a_new_cluster {
        return Err(Invalid::new(
            "every member would split off into a cluster of its own",
            "Remove it.",
        ));
    }
    if path == "etcd.local.dataDir" {
        super::etcd::check_data_dir(&text.unwrap_or_default().parse::<HostPath>()?)?;
    }
    if !setting.value.is_mapping() && FIELDS.iter().any(|(section, _)| *section == path) {
        return Err(Invalid::new("expected a map", "Write `key: value` lines under it."));
    }
    let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
    let Some((_, fields)) = FIELDS.iter().find(|(section, _)| *section == parent) else {
        return Ok(());
    };
    let Some(version) = version.filter(|version| version.minor <= NEWEST_KUBERNETES_MINOR) else {
        return Ok(());
    };
    let known: Vec<_> = fields
        .iter()
        .map(|field| field.trim_start_matches(['+', '-']))
        .collect();
    let field = known
        .iter()
        .position(|field| *field == name)
        .ok_or_else(|| Invalid::unknown("key", name, &known))?;
    match (&fields[field][..1], versions::Kubeadm::of(version).api) {
        ("+", KubeadmApi::V1beta3) => Err(Invalid::new(
            format!("kubeadm {version} lacks this field"),
            "It needs 1.31 or later.",
        )),
        ("-", KubeadmApi::V1beta4) => Err(Invalid::new(
            format!("kubeadm {version} no longer has this field"),
            "Remove it.",
        )),
        _ => Ok(()),
    }
}
