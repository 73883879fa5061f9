//! The identity in an agent's certificate: the node's name, addresses and roles.

use std::net::IpAddr;

use joinwright_common::x509::{AltName, Certificate};
use joinwright_model::labels::Taint;
use joinwright_model::names::{
    ENROLMENT_URI_PREFIX, LABEL_URI_PREFIX, OPERATOR_URI, ROLE_URI_PREFIX, Role, Roles, TAINT_URI_PREFIX,
};
use joinwright_model::net::PerFamily;
use joinwright_model::plan::{ClusterNode, Labels, Plan};
use joinwright_model::pool::{POOL_CA_NAME, PoolName};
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
    pub kind: PeerKind,
}

/// What a certificate was issued for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PeerKind {
    /// A node that the cluster file lists.
    ListedNode,
    /// A node that has enrolled in a pool.
    PoolNode,
    /// A pool's credential, which can only ask to enrol a host. It has no roles or addresses.
    PoolCredential(PoolName),
    /// The person who holds the cluster's secrets and runs `joinwright status`. The operator has no roles or addresses.
    Operator,
}

impl PeerIdentity {
    /// Returns the identity of the other end of a verified TLS connection, or `None` if it has no usable certificate.
    pub fn from_connection(connection: &CommonState) -> Option<Self> {
        let identity = Self::from_certificate(&peer_certificate(connection)?);
        // Only the root is trusted, so a certificate from the pools' CA has come together with that CA's.
        for der in connection.peer_certificates()?.iter().skip(1) {
            if Certificate::from_der(der.to_vec()).ok()?.common_name == POOL_CA_NAME {
                return identity.into_pool_node();
            }
        }
        Some(identity)
    }

    /// Reads what a certificate states. It does not verify the certificate.
    pub fn from_certificate(certificate: &Certificate) -> Self {
        let mut addresses = Vec::new();
        for alt_name in &certificate.alt_names {
            if let AltName::Address(address) = alt_name {
                addresses.push(*address);
            }
        }
        let pool = uris_after(certificate, ENROLMENT_URI_PREFIX).find_map(|name| name.parse().ok());
        let kind = match pool {
            Some(pool) => PeerKind::PoolCredential(pool),
            None if certificate.alt_names.contains(&AltName::Uri(OPERATOR_URI.to_owned())) => PeerKind::Operator,
            None => PeerKind::ListedNode,
        };
        Self {
            name: certificate.common_name.clone(),
            addresses,
            roles: uris_after(certificate, ROLE_URI_PREFIX)
                .filter_map(|role| role.parse().ok())
                .collect(),
            key_fingerprint: certificate.fingerprint(),
            kind,
        }
    }

    /// The control planes hold the key of the pools' CA. It may vouch for a pool's worker, and for nothing else.
    fn into_pool_node(self) -> Option<Self> {
        let is_worker = self.kind == PeerKind::ListedNode && self.roles == Roles::from_iter([Role::Worker]);
        (is_worker && PoolName::from_node_name(&self.name).is_some()).then_some(Self {
            kind: PeerKind::PoolNode,
            ..self
        })
    }

    /// Describes the node as `plan` would. Returns `None` unless its only role is worker.
    pub fn to_worker(&self, plan: &Plan) -> Option<ClusterNode> {
        let addresses = PerFamily::try_from(self.addresses.clone()).ok()?;
        let primary_family = plan.network.service_subnets.families()[0];
        let worker = ClusterNode::worker(self.name.parse().ok()?, addresses.with_primary(primary_family));
        (worker.roles == self.roles).then_some(worker)
    }
}

/// The labels and taints that a listed worker's certificate states.
#[derive(Debug, Clone, Default)]
pub struct SignedSettings {
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl SignedSettings {
    /// Reads them from the other end's certificate of a verified TLS connection.
    pub fn from_connection(connection: &CommonState) -> Self {
        let Some(certificate) = peer_certificate(connection) else {
            return Self::default();
        };
        let parse_label = |label: &str| {
            let (key, value) = label.split_once('=')?;
            Some((key.parse().ok()?, value.parse().ok()?))
        };
        Self {
            labels: uris_after(&certificate, LABEL_URI_PREFIX)
                .filter_map(parse_label)
                .collect(),
            taints: uris_after(&certificate, TAINT_URI_PREFIX)
                .filter_map(|taint| taint.parse().ok())
                .collect(),
        }
    }
}

fn peer_certificate(connection: &CommonState) -> Option<Certificate> {
    Certificate::from_der(connection.peer_certificates()?.first()?.to_vec()).ok()
}

/// Yields the rest of each URI with this prefix, among the certificate's subject alternative names.
fn uris_after<'a>(certificate: &'a Certificate, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    certificate.alt_names.iter().filter_map(move |alt_name| match alt_name {
        AltName::Uri(uri) => uri.strip_prefix(prefix),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pools_ca_vouches_only_for_a_pools_worker() {
        let kind_if_accepted = |name: &str, role: Role, kind: PeerKind| {
            let identity = PeerIdentity {
                name: name.to_owned(),
                addresses: Vec::new(),
                roles: Roles::from_iter([Role::Worker, role]),
                key_fingerprint: String::new(),
                kind,
            };
            identity.into_pool_node().map(|identity| identity.kind)
        };
        let name = "web-0123456789ab";
        assert_eq!(
            kind_if_accepted(name, Role::Worker, PeerKind::ListedNode),
            Some(PeerKind::PoolNode)
        );
        assert_eq!(kind_if_accepted("w1", Role::Worker, PeerKind::ListedNode), None);
        assert_eq!(kind_if_accepted(name, Role::ControlPlane, PeerKind::ListedNode), None);
        assert_eq!(kind_if_accepted(name, Role::Worker, PeerKind::Operator), None);
    }
}
