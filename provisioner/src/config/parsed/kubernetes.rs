//! The `kubernetes` and `kubeadm` sections of the cluster file.

use std::net::IpAddr;

use joinwright_model::InvalidValue;
use joinwright_model::names::{DnsName, NodeName};
use joinwright_model::net::{Endpoint, Host, parse_address};
use joinwright_model::versions::Version;

use crate::yaml::{Field, List, RawMap, Required, Text, impl_scalars, parse_bool, sections};

sections! {
    /// The `kubernetes` section.
    Kubernetes {
        /// The Kubernetes release, such as 1.34.3.
        "version" version: Required<Version>,
        /// The HOST:PORT at which every node reaches the API server. Default: `virtualIP`, or else the address of the
        /// only control plane.
        "endpoint" endpoint: Field<Endpoint>,
        /// An unused address in the control planes' subnet, which keepalived keeps on a control plane whose API server
        /// is ready. Write true if `endpoint` is that address. Default: false.
        "virtualIP" virtual_ip: Field<VirtualIp>,
        /// The control plane that runs `kubeadm init`. Default: the first by name.
        "founder" founder: Field<NodeName>,
        /// Whether the cluster was initialised without joinwright. If so, no node runs `kubeadm init`, and joinwright
        /// never creates the cluster's CAs. Default: false.
        "adopted" adopted: Field<bool>,
        /// Whether to render a token for running `kubeadm join` by hand. `bootstrap` needs no token. Default: false.
        "bootstrapToken" bootstrap_token: Field<bool>,
        /// The repository of the control plane's images. Default: registry.k8s.io.
        "imageRepository" image_repository: Field<ImageRepository>,
        /// Additional names and addresses for the API server's certificate.
        "extraSANs" extra_sans: Field<List<SubjectAltName>>,
    }

    /// The `kubeadm` section.
    Kubeadm {
        /// Fields of kubeadm's ClusterConfiguration.
        "clusterConfiguration" cluster_configuration: Field<RawMap>,
        /// Fields of the KubeletConfiguration that all nodes share.
        "kubeletConfiguration" kubelet_configuration: Field<RawMap>,
        /// Fields of the KubeProxyConfiguration.
        "kubeProxyConfiguration" kube_proxy_configuration: Field<RawMap>,
        /// Phases of `kubeadm init` or `kubeadm join` to skip.
        "skipPhases" skip_phases: Field<List<Text>>,
        /// Preflight checks of `kubeadm init` and `kubeadm join` whose errors are only warnings, such as NumCPU.
        "ignorePreflightErrors" ignore_preflight_errors: Field<List<Text>>,
    }
}

/// A registry with an optional path, and no trailing slash.
#[derive(Debug)]
pub struct ImageRepository(pub String);

/// A DNS name, wildcard name or address for a certificate.
#[derive(Debug)]
pub struct SubjectAltName(pub String);

/// The value of `virtualIP`.
#[derive(Debug)]
pub enum VirtualIp {
    Off,
    SameAsEndpoint,
    Address(IpAddr),
}

impl_scalars! {
    VirtualIp: parse_virtual_ip => {"type": ["boolean", "string"]};
    ImageRepository: parse_image_repository => {"type": "string"};
    SubjectAltName: parse_subject_alt_name => {"type": "string"};
}

fn parse_virtual_ip(text: &str) -> Result<VirtualIp, InvalidValue> {
    Ok(match parse_bool(text) {
        Some(false) => VirtualIp::Off,
        Some(true) => VirtualIp::SameAsEndpoint,
        None => VirtualIp::Address(parse_address(text)?),
    })
}

fn parse_image_repository(text: &str) -> Result<ImageRepository, InvalidValue> {
    let repository = text.trim_end_matches('/');
    let mut parts = repository.split('/');
    let registry = parts.next().unwrap_or_default();

    if registry.parse::<Endpoint>().is_err() || !parts.all(is_image_path_component) {
        return Err(InvalidValue::new(
            "this is not an image repository",
            "Write a registry and a lower-case path, with no scheme or tag, such as mirror.example:5000/k8s.",
        ));
    }
    Ok(ImageRepository(repository.to_owned()))
}

fn is_image_path_component(text: &str) -> bool {
    let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-');
    !text.is_empty() && text.chars().all(is_allowed)
}

fn parse_subject_alt_name(text: &str) -> Result<SubjectAltName, InvalidValue> {
    let name = match text.strip_prefix("*.") {
        Some(domain) => format!("*.{}", domain.parse::<DnsName>()?),
        None => text.parse::<Host>()?.to_string(),
    };
    Ok(SubjectAltName(name))
}
