//! This agent's certificate, and what another's says of it.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use joinwright_common::x509::{AltName, Certificate};
use joinwright_model::names::{OPERATOR_URI, ROLE_URI, Roles};
use joinwright_model::paths::AGENT_PKI;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, CommonState, RootCertStore, ServerConfig};

use crate::bundle::Bundle;

#[derive(Clone)]
pub struct Tls {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
}

/// What the agents' CA vouches for.
#[derive(Debug, Clone)]
pub struct Identity {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub roles: Roles,
    /// The fingerprint by which it is revoked.
    pub key: String,
    /// Whoever holds the secrets. It is no node, and has no role or address.
    pub is_operator: bool,
}

impl Tls {
    /// Errors never quote the files.
    pub fn load(bundle: &Bundle) -> Result<Self> {
        let path = |name: &str| format!("{AGENT_PKI}/{name}");
        let read = |name: &str| {
            bundle
                .read_file(&path(name))?
                .with_context(|| format!("there is no {}", path(name)))
        };
        let certificates = |name: &str| -> Result<Vec<CertificateDer<'static>>> {
            let all = Certificate::all_from_pem(&read(name)?).with_context(|| format!("cannot use {}", path(name)))?;
            Ok(all.into_iter().map(|certificate| certificate.der.into()).collect())
        };
        let key = PrivateKeyDer::from_pem_slice(&read("node.key")?)
            .ok()
            .with_context(|| format!("{} holds no key", path("node.key")))?;
        let (chain, mut roots) = (certificates("node.crt")?, RootCertStore::empty());
        roots.add_parsable_certificates(certificates("ca.crt")?);
        let (roots, provider) = (Arc::new(roots), Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let (versions, mismatch) = ([&rustls::version::TLS13], || format!("cannot use {}", path("node.key")));
        let client = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let client = client
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(chain.clone(), key.clone_key());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
        let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
        let mut server = server
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .with_context(mismatch)?;
        // A resumed connection would not show its certificate again.
        server.send_tls13_tickets = 0;
        Ok(Self {
            client: Arc::new(client.with_context(mismatch)?),
            server: Arc::new(server),
        })
    }
}

impl Identity {
    /// Of the other end of a connection that has been verified.
    pub fn of(connection: &CommonState) -> Option<Self> {
        let certificate = Certificate::from_der(connection.peer_certificates()?.first()?.to_vec()).ok()?;
        let (mut addresses, mut roles) = (Vec::new(), Vec::new());
        for name in &certificate.alt_names {
            match name {
                AltName::Address(address) => addresses.push(*address),
                AltName::Uri(uri) => roles.extend(
                    uri.strip_prefix(ROLE_URI)
                        .and_then(|role| role.parse::<joinwright_model::names::Role>().ok()),
                ),
                AltName::Dns(_) => {}
            }
        }
        Some(Self {
            is_operator: certificate.alt_names.contains(&AltName::Uri(OPERATOR_URI.to_owned())),
            key: certificate.fingerprint(),
            name: certificate.common_name,
            addresses,
            roles: roles.into_iter().collect(),
        })
    }
}
