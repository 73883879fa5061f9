//! Lists the certificates that this node should have for its roles, and what each must be valid for.

use joinwright_common::x509::AltName;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::net::Host;
use joinwright_model::paths::{AGENT_PKI, CLUSTER_CA, ETCD_PKI, ETCD_USER, KUBERNETES_PKI, POOL_CA_CERT};

use super::expected::ExpectedState;
use crate::kube::kubeadm::KUBELET_CLIENT_CERT;

/// Where a certificate should be, and what it must be valid for.
#[derive(Debug, Clone, Default)]
pub struct CertificateSpec {
    pub path: String,
    /// `None` if this host should have only the certificate.
    pub key_path: Option<String>,
    /// The certificate of the CA that must have signed it. `None` for a CA, and if the host need not have the CA.
    pub ca_path: Option<String>,
    /// Whether it is a CA's certificate, which must be able to sign others.
    pub is_ca: bool,
    /// The subject alternative names that it must have.
    pub names: Vec<AltName>,
    /// Whether it must be valid for a TLS server.
    pub server_auth: bool,
    /// Whether it must be valid for a TLS client.
    pub client_auth: bool,
    /// The user that must be able to read the key, besides root.
    pub key_reader: Option<&'static str>,
    /// Whether a control plane has issued it to this node of a pool.
    pub is_from_enrolment: bool,
}

/// In these constructors, a stem is a path without its `.crt` or `.key`.
impl CertificateSpec {
    fn ca_without_key(stem: &str) -> Self {
        Self {
            path: format!("{stem}.crt"),
            is_ca: true,
            ..Self::default()
        }
    }

    fn ca_with_key(stem: &str) -> Self {
        Self {
            key_path: Some(format!("{stem}.key")),
            ..Self::ca_without_key(stem)
        }
    }

    fn for_client(stem: &str, ca_stem: &str) -> Self {
        Self {
            path: format!("{stem}.crt"),
            key_path: Some(format!("{stem}.key")),
            ca_path: Some(format!("{ca_stem}.crt")),
            client_auth: true,
            ..Self::default()
        }
    }

    fn for_client_and_server(stem: &str, ca_stem: &str, names: Vec<AltName>) -> Self {
        Self {
            server_auth: true,
            names,
            ..Self::for_client(stem, ca_stem)
        }
    }

    fn for_server(stem: &str, ca_stem: &str, names: Vec<AltName>) -> Self {
        Self {
            client_auth: false,
            ..Self::for_client_and_server(stem, ca_stem, names)
        }
    }
}

/// Lists the certificates that this host should have, sorted by path.
pub fn expected_certificates(expected: &ExpectedState) -> Vec<CertificateSpec> {
    let has_joined_kubelet = expected.has_joined() && expected.roles.runs_kubelet();
    let mut specs = Vec::new();

    if expected.has_bundle() {
        specs.extend(agent_certificates(expected));
        if expected.roles.has(Role::Etcd) {
            specs.extend(systemd_etcd_certificates(expected));
        }
    }
    if let Some(spec) = etcd_client_certificate(expected) {
        specs.push(spec);
    }
    if expected.is_control_plane() {
        specs.extend(control_plane_certificates(expected));
        if expected.etcd.mode == EtcdMode::Stacked {
            specs.extend(stacked_etcd_certificates(expected));
        }
    } else if has_joined_kubelet {
        specs.push(CertificateSpec::ca_without_key(&kubeadm_path("ca")));
    }
    if has_joined_kubelet {
        specs.push(kubelet_client_certificate());
    }

    // Of two specs for one path, the one that was added first is kept.
    specs.sort_by(|a, b| a.path.cmp(&b.path));
    specs.dedup_by(|a, b| a.path == b.path);
    specs
}

/// The certificates with which agents talk to each other, and the agent's copy of the cluster's CA.
fn agent_certificates(expected: &ExpectedState) -> Vec<CertificateSpec> {
    let ca = format!("{AGENT_PKI}/ca");
    let mut specs = vec![
        CertificateSpec::ca_without_key(&ca),
        CertificateSpec {
            is_from_enrolment: expected.is_pool_node(),
            ..CertificateSpec::for_client_and_server(&format!("{AGENT_PKI}/node"), &ca, node_alt_names(expected))
        },
        CertificateSpec::ca_without_key(CLUSTER_CA.trim_end_matches(".crt")),
    ];
    if expected.plan_from_bundle().is_some_and(|plan| !plan.pools.is_empty()) {
        specs.push(CertificateSpec::ca_with_key(POOL_CA_CERT.trim_end_matches(".crt")));
    }
    specs
}

/// The certificates of an etcd member that runs under systemd.
fn systemd_etcd_certificates(expected: &ExpectedState) -> Vec<CertificateSpec> {
    let ca = format!("{ETCD_PKI}/ca");
    let mut specs = vec![CertificateSpec::ca_without_key(&ca)];
    for name in ["server", "peer"] {
        specs.push(CertificateSpec {
            key_reader: Some(ETCD_USER),
            ..CertificateSpec::for_client_and_server(&format!("{ETCD_PKI}/{name}"), &ca, node_alt_names(expected))
        });
    }
    specs
}

/// The certificate with which this host connects to etcd, if it has one.
fn etcd_client_certificate(expected: &ExpectedState) -> Option<CertificateSpec> {
    let files = &expected.etcd.client;
    // An external etcd may sign its clients' certificates and its servers' certificates with different CAs.
    let ca_path = if expected.etcd.mode == EtcdMode::External {
        None
    } else {
        files.ca.as_ref().map(ToString::to_string)
    };
    Some(CertificateSpec {
        path: files.cert.as_ref()?.to_string(),
        key_path: Some(files.key.as_ref()?.to_string()),
        ca_path,
        client_auth: true,
        ..CertificateSpec::default()
    })
}

fn control_plane_certificates(expected: &ExpectedState) -> Vec<CertificateSpec> {
    let ca = kubeadm_path("ca");
    let front_proxy_ca = kubeadm_path("front-proxy-ca");
    vec![
        CertificateSpec::for_server(&kubeadm_path("apiserver"), &ca, api_server_alt_names(expected)),
        CertificateSpec::ca_with_key(&ca),
        CertificateSpec::ca_with_key(&front_proxy_ca),
        CertificateSpec::for_client(&kubeadm_path("apiserver-kubelet-client"), &ca),
        CertificateSpec::for_client(&kubeadm_path("front-proxy-client"), &front_proxy_ca),
    ]
}

fn stacked_etcd_certificates(expected: &ExpectedState) -> Vec<CertificateSpec> {
    let ca = kubeadm_path("etcd/ca");
    vec![
        CertificateSpec::for_client_and_server(&kubeadm_path("etcd/server"), &ca, node_alt_names(expected)),
        CertificateSpec::for_client_and_server(&kubeadm_path("etcd/peer"), &ca, node_alt_names(expected)),
        CertificateSpec::for_client(&kubeadm_path("etcd/healthcheck-client"), &ca),
        CertificateSpec::for_client(&kubeadm_path("apiserver-etcd-client"), &ca),
        CertificateSpec::ca_with_key(&ca),
    ]
}

/// The kubelet's client certificate, which is in one file with its key.
fn kubelet_client_certificate() -> CertificateSpec {
    CertificateSpec {
        path: KUBELET_CLIENT_CERT.to_owned(),
        key_path: Some(KUBELET_CLIENT_CERT.to_owned()),
        ca_path: Some(kubeadm_path("ca.crt")),
        client_auth: true,
        ..CertificateSpec::default()
    }
}

/// The names that a server certificate on this node must have: the node's primary address. None is required without a
/// bundle.
fn node_alt_names(expected: &ExpectedState) -> Vec<AltName> {
    match expected.addresses.first() {
        Some(address) if expected.has_bundle() => vec![AltName::Address(*address)],
        _ => Vec::new(),
    }
}

/// The names that the API server's certificate must have: the node's address, the API endpoint, and the address of the
/// Service `kubernetes`.
pub(super) fn api_server_alt_names(expected: &ExpectedState) -> Vec<AltName> {
    let mut names = node_alt_names(expected);
    if let Some(plan) = expected.plan_from_bundle() {
        names.push(match &plan.kubernetes.endpoint.host {
            Host::Address(address) => AltName::Address(*address),
            Host::Name(name) => AltName::Dns(name.to_string()),
        });
    }
    if let Some(subnet) = expected.service_subnets.first()
        && let Some(first_address) = subnet.hosts().find(|address| *address != subnet.addr())
    {
        names.push(AltName::Address(first_address));
    }
    names
}

/// Returns the path of `name` in kubeadm's PKI folder.
fn kubeadm_path(name: &str) -> String {
    format!("{KUBERNETES_PKI}/{name}")
}
