//! Builds the TLS settings for connections between agents, from the certificate, key and CA in the bundle.

use std::sync::Arc;

use anyhow::{Context, Result};
use joinwright_common::x509::Certificate;
use joinwright_model::paths::AGENT_PKI;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::bundle::Bundle;

/// This agent's TLS settings, as a client and as a server. Both present this node's certificate, and require the other
/// end to have one from the agents' CA.
#[derive(Clone)]
pub struct AgentTls {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
}

impl AgentTls {
    /// Loads the settings from the bundle's files. An error never quotes the content of a file.
    pub fn load(bundle: &Bundle) -> Result<Self> {
        Self::load_with(bundle, "node")
    }

    /// Like [`Self::load`], but presents the credential in a pool's bundle.
    pub fn load_pool_credential(pool_bundle: &Bundle) -> Result<Self> {
        Self::load_with(pool_bundle, "enrolment")
    }

    /// `stem` is the name of the certificate's and the key's files, without their extensions.
    fn load_with(bundle: &Bundle, stem: &'static str) -> Result<Self> {
        let pki = AgentPki::read(bundle, stem)?;
        let provider = Arc::new(aws_lc_rs::default_provider());
        Ok(Self {
            server: Arc::new(pki.server_config(provider.clone())?),
            client: Arc::new(pki.client_config(provider)?),
        })
    }
}

/// The parsed files of the agent's PKI folder.
struct AgentPki {
    stem: &'static str,
    key: PrivateKeyDer<'static>,
    certificate_chain: Vec<CertificateDer<'static>>,
    trusted_cas: Arc<RootCertStore>,
}

impl AgentPki {
    fn read(bundle: &Bundle, stem: &'static str) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(&read_pki_file(bundle, &format!("{stem}.key"))?)
            // The parser's error is dropped, because it may quote the file.
            .ok()
            .with_context(|| format!("{AGENT_PKI}/{stem}.key holds no key"))?;
        let certificate_chain = read_certificates(bundle, &format!("{stem}.crt"))?;
        let mut trusted_cas = RootCertStore::empty();
        trusted_cas.add_parsable_certificates(read_certificates(bundle, "ca.crt")?);
        Ok(Self {
            stem,
            key,
            certificate_chain,
            trusted_cas: Arc::new(trusted_cas),
        })
    }

    fn server_config(&self, provider: Arc<CryptoProvider>) -> Result<ServerConfig> {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.trusted_cas.clone(), provider.clone()).build()?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.certificate_chain.clone(), self.key.clone_key())
            .with_context(|| self.unusable_key_message())?;
        // Session resumption is off, because a client that resumes does not present its certificate again.
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn client_config(&self, provider: Arc<CryptoProvider>) -> Result<ClientConfig> {
        ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(self.trusted_cas.clone())
            .with_client_auth_cert(self.certificate_chain.clone(), self.key.clone_key())
            .with_context(|| self.unusable_key_message())
    }

    fn unusable_key_message(&self) -> String {
        format!("cannot use {AGENT_PKI}/{}.key", self.stem)
    }
}

fn read_pki_file(bundle: &Bundle, name: &str) -> Result<Vec<u8>> {
    let path = format!("{AGENT_PKI}/{name}");
    bundle.read_file(&path)?.with_context(|| format!("there is no {path}"))
}

fn read_certificates(bundle: &Bundle, name: &str) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read_pki_file(bundle, name)?;
    let certificates = Certificate::all_from_pem(&pem).with_context(|| format!("cannot use {AGENT_PKI}/{name}"))?;
    Ok(certificates
        .into_iter()
        .map(|certificate| certificate.der.into())
        .collect())
}
