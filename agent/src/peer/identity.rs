//! The identity in an agent's certificate: the node's name, addresses and roles.

use std::net::IpAddr;

use joinwright_common::x509::{AltName, Certificate};
use joinwright_model::names::{OPERATOR_URI, ROLE_URI_PREFIX, Role, Roles};
use rustls::CommonState;

/// Who is at the other end of a connection, according to a certificate that the agents' CA has signed.
#[derive(Debug, Clone)]
pub struct PeerIdentity {
    /// The node's name.
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub roles: Roles,
    /// The fingerprint of the certificate's key, by which it can be revoked.
    pub key_fingerprint: String,
    /// Whether this is the certificate of the operator: the person who holds the cluster's secrets and runs
    /// `joinwright status`. The operator is not a node, and has no roles or addresses.
    pub is_operator: bool,
}

impl PeerIdentity {
    /// Returns the identity of the other end of a verified TLS connection, or `None` if it has no readable certificate.
    pub fn from_connection(connection: &CommonState) -> Option<Self> {
        let der = connection.peer_certificates()?.first()?;
        let certificate = Certificate::from_der(der.to_vec()).ok()?;

        let mut addresses = Vec::new();
        let mut roles = Vec::new();
        for alt_name in &certificate.alt_names {
            match alt_name {
                AltName::Address(address) => addresses.push(*address),
                AltName::Uri(uri) => roles.extend(parse_role_uri(uri)),
                AltName::Dns(_) => {}
            }
        }
        Some(Self {
            is_operator: certificate.alt_names.contains(&AltName::Uri(OPERATOR_URI.to_owned())),
            key_fingerprint: certificate.fingerprint(),
            name: certificate.common_name,
            addresses,
            roles: roles.into_iter().collect(),
        })
    }
}

/// Returns the role that a URI among a certificate's subject alternative names stands for, if it stands for one.
fn parse_role_uri(uri: &str) -> Option<Role> {
    uri.strip_prefix(ROLE_URI_PREFIX)?.parse().ok()
}
