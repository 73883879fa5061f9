//! Defines the certificates that are issued to individual nodes: which certificates a node needs, and which names they
//! contain.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};
use joinwright_common::pki::{PemPair, Subject, parse_private_key};
use joinwright_common::x509::{AltName, Certificate, find_pem_block};
use joinwright_model::names::{EtcdMode, ROLE_URI_PREFIX, Role};
use joinwright_model::plan::ClusterNode;
use joinwright_model::ports::HostGroup;
use rcgen::PublicKeyData;

use super::ca::Ca;
use crate::config::Cluster;

/// The subfolder of the secrets folder in which each node's certificates are kept, under the node's name.
pub const NODE_CERTIFICATES_FOLDER: &str = "issued";

/// What a node uses a certificate for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CertificatePurpose {
    Agent,
    EtcdClient,
    EtcdServer,
    EtcdPeer,
}

impl CertificatePurpose {
    pub(super) const ALL: [Self; 4] = [Self::Agent, Self::EtcdClient, Self::EtcdServer, Self::EtcdPeer];

    /// The certificate's name in messages and in the secrets folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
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
        if self == Self::Agent { Ca::Agent } else { Ca::Etcd }
    }

    pub(super) fn is_needed_by(self, node: &ClusterNode, cluster: &Cluster) -> bool {
        match self {
            Self::Agent => true,
            Self::EtcdClient => {
                cluster.etcd.mode() != EtcdMode::External
                    && HostGroup::EtcdClients.includes(&node.roles, &cluster.port_layout())
            }
            Self::EtcdServer | Self::EtcdPeer => node.roles.has(Role::Etcd),
        }
    }

    /// The names that the certificate must state for this node.
    pub(super) fn subject(self, node: &ClusterNode) -> Subject {
        let is_server = self != Self::EtcdClient;
        let mut alt_names = BTreeSet::new();
        if is_server {
            alt_names.insert(AltName::Dns(node.name.to_string()));
            alt_names.extend(node.addresses.iter().map(AltName::Address));
        }
        match self {
            Self::Agent => alt_names.extend(
                node.roles
                    .iter()
                    .map(|role| AltName::Uri(format!("{ROLE_URI_PREFIX}{role}"))),
            ),
            Self::EtcdServer | Self::EtcdPeer => alt_names.extend([
                AltName::Dns("localhost".to_owned()),
                AltName::Address(Ipv4Addr::LOCALHOST.into()),
                AltName::Address(Ipv6Addr::LOCALHOST.into()),
            ]),
            Self::EtcdClient => {}
        }
        Subject {
            common_name: node.name.to_string(),
            organization: None,
            alt_names,
            is_server,
        }
    }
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
