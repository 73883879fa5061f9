//! Defines the certificates that are issued to individual nodes: which certificates a node needs, and which names they
//! contain.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};
use joinwright_common::pki::{PemPair, Subject, parse_private_key};
use joinwright_common::x509::{AltName, Certificate, find_pem_block};
use joinwright_model::labels::Taint;
use joinwright_model::names::{ENROLMENT_URI_PREFIX, EtcdMode, LABEL_URI_PREFIX, Role, TAINT_URI_PREFIX};
use joinwright_model::plan::ClusterNode;
use joinwright_model::ports::HostGroup;
use rcgen::PublicKeyData;

use super::ca::Ca;
use crate::config::{Cluster, Node};

/// The subfolder of the secrets folder in which each node's certificates are kept, under the node's name.
pub const NODE_CERTIFICATES_FOLDER: &str = "issued";

/// What a node uses a certificate for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CertificatePurpose {
    Agent,
    /// A pool's credential, with which a host asks to enrol.
    Enrolment,
    EtcdClient,
    EtcdServer,
    EtcdPeer,
}

impl CertificatePurpose {
    pub(super) const ALL: [Self; 5] = [
        Self::Agent,
        Self::Enrolment,
        Self::EtcdClient,
        Self::EtcdServer,
        Self::EtcdPeer,
    ];

    /// The certificate's name in messages and in the secrets folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Enrolment => "enrolment",
            Self::EtcdClient => "etcd-client",
            Self::EtcdServer => "etcd-server",
            Self::EtcdPeer => "etcd-peer",
        }
    }

    /// The path in the secrets folder. The certificate and its key share a file, so that they can only change together.
    pub(super) fn file(self, node_name: &str) -> String {
        format!("{NODE_CERTIFICATES_FOLDER}/{node_name}/{}.pem", self.name())
    }

    pub(super) fn issuer(self) -> Ca {
        match self {
            Self::Agent | Self::Enrolment => Ca::Agent,
            Self::EtcdClient | Self::EtcdServer | Self::EtcdPeer => Ca::Etcd,
        }
    }

    pub(super) fn is_needed_by(self, node: &ClusterNode, cluster: &Cluster) -> bool {
        let pool = cluster.pool_with_bundle(&node.name);
        match self {
            Self::Agent => pool.is_none(),
            Self::Enrolment => pool.is_some_and(|pool| !pool.is_closed),
            Self::EtcdClient => {
                cluster.etcd.mode() != EtcdMode::External
                    && HostGroup::EtcdClients.includes(&node.roles, &cluster.port_layout())
            }
            Self::EtcdServer | Self::EtcdPeer => node.roles.has(Role::Etcd),
        }
    }

    /// The names that the certificate must state for this node.
    pub(super) fn subject(self, node: &Node, cluster: &Cluster) -> Subject {
        let identity = &node.identity;
        let mut alt_names = BTreeSet::new();
        match self {
            Self::Agent => {
                alt_names = Subject::for_agent(identity).alt_names;
                if identity.roles.is_worker_only() {
                    alt_names.extend(label_and_taint_uris(node));
                }
            }
            Self::Enrolment => {
                if let Some(pool) = cluster.pool_with_bundle(&identity.name) {
                    alt_names.insert(AltName::Uri(format!("{ENROLMENT_URI_PREFIX}{}", pool.identity.name)));
                }
            }
            Self::EtcdServer | Self::EtcdPeer => {
                alt_names.extend(identity.addresses.iter().map(AltName::Address));
                alt_names.extend([
                    AltName::Dns(identity.name.to_string()),
                    AltName::Dns("localhost".to_owned()),
                    AltName::Address(Ipv4Addr::LOCALHOST.into()),
                    AltName::Address(Ipv6Addr::LOCALHOST.into()),
                ]);
            }
            Self::EtcdClient => {}
        }
        Subject {
            common_name: identity.name.to_string(),
            organization: None,
            alt_names,
            is_server: !matches!(self, Self::Enrolment | Self::EtcdClient),
        }
    }
}

/// States the settings that a worker may not choose for itself, for a control plane whose bundle lacks the worker.
fn label_and_taint_uris(node: &Node) -> Vec<AltName> {
    let mut uris = vec![AltName::Uri(format!(
        "{LABEL_URI_PREFIX}node-role.kubernetes.io/worker="
    ))];
    for (key, value) in node.restricted_labels() {
        uris.push(AltName::Uri(format!("{LABEL_URI_PREFIX}{key}={value}")));
    }
    for Taint { key, value, effect } in &node.taints {
        uris.push(AltName::Uri(format!("{TAINT_URI_PREFIX}{key}={value}:{effect}")));
    }
    uris
}

fn is_label_or_taint(name: &AltName) -> bool {
    match name {
        AltName::Uri(uri) => uri.starts_with(LABEL_URI_PREFIX) || uri.starts_with(TAINT_URI_PREFIX),
        _ => false,
    }
}

/// Whether the certificate has the names of `subject`, apart from labels and taints.
pub(super) fn has_same_identity(certificate: &Certificate, subject: &Subject) -> bool {
    let mut differences = certificate.alt_names.symmetric_difference(&subject.alt_names);
    certificate.common_name == subject.common_name && differences.all(is_label_or_taint)
}

/// Whether the certificate states other labels or taints than `subject`.
///
/// One that states none, not even its role's label, is from a release whose control planes had to list every worker. It
/// is kept until it is renewed.
pub(super) fn states_other_settings(certificate: &Certificate, subject: &Subject) -> bool {
    certificate.alt_names.iter().any(is_label_or_taint) && certificate.alt_names != subject.alt_names
}

/// One of a node's certificates, with its key.
pub struct NodeCertificate {
    /// The certificate and the key, in PEM.
    pub files: PemPair,
    /// The certificate, parsed.
    pub certificate: Certificate,
}

impl NodeCertificate {
    pub(super) fn new(files: PemPair) -> Result<Self> {
        let certificate = Certificate::from_pem(&files.public)?;
        Ok(Self { files, certificate })
    }

    /// Parses a file of the secrets folder, and checks that its key belongs to its certificate.
    pub(super) fn parse(stored: &[u8]) -> Result<Self> {
        let parsed = Self::new(PemPair {
            public: extract_pem_block(stored, "CERTIFICATE")?,
            private: extract_pem_block(stored, "PRIVATE KEY")?,
        })?;
        let key = parse_private_key(&parsed.files.private)?;
        ensure!(
            key.subject_public_key_info() == parsed.certificate.public_key,
            "its key does not belong to its certificate"
        );
        Ok(parsed)
    }
}

/// Returns the block with this label as a PEM file of its own, with Unix line endings.
fn extract_pem_block(text: &[u8], label: &str) -> Result<Vec<u8>> {
    let block = find_pem_block(text, label)?;
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok(pem::encode_config(&block, config).into_bytes())
}
