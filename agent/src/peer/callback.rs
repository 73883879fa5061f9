//! The call back, with which a control plane makes sure that a request to enrol comes from the host at that address.
//!
//! The source address alone does not show that, because a pod's connections come from its node's address. So the control
//! plane connects to the agent's port there, and the TLS handshake proves which key the server has.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use joinwright_common::x509::Certificate;
use rcgen::{CertificateParams, KeyPair};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::host::network::accept::{self, ConnectionLimits};
use crate::host::network::reachability::CONNECT_TIMEOUT;
use crate::host::network::request_error::RequestError;
use crate::host::network::tcp;

const CONNECTION_LIMITS: ConnectionLimits = ConnectionLimits {
    total: 32,
    per_address: 8,
    first_byte_timeout: CONNECT_TIMEOUT,
};

/// Returns the public key, as DER, whose private key the TLS server at `target` has. It sends no data.
pub async fn fetch_server_key(source: Option<IpAddr>, target: SocketAddr) -> Result<Vec<u8>, RequestError> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Arc::new(AnyIssuer(provider.signature_verification_algorithms));
    let config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .map_err(|error| RequestError::Other(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();

    let max_segment_size = None;
    let stream = tcp::connect(source, target, max_segment_size)
        .await
        .map_err(RequestError::Connection)?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(target.ip().into(), stream);
    let stream = timeout(CONNECT_TIMEOUT, handshake)
        .await
        .map_err(|_| RequestError::Timeout)?
        .map_err(|error| RequestError::from_tls_error(&error).unwrap_or(RequestError::Closed))?;

    let (_, session) = stream.get_ref();
    let der = session.peer_certificates().and_then(<[_]>::first);
    match der.map(|der| Certificate::from_der(der.to_vec())) {
        Some(Ok(certificate)) => Ok(certificate.public_key),
        _ => Err(RequestError::ServerCertificate("it cannot be read".to_owned())),
    }
}

/// Answers calls back with `key` at each of `addresses`, until the result is dropped.
pub async fn listen(addresses: &[SocketAddr], key: &KeyPair) -> Result<JoinSet<()>> {
    let certificate = CertificateParams::default().self_signed(key)?;
    let private_key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], private_key)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let mut tasks = JoinSet::new();
    for address in addresses {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address} for the control plane's call back"))?;
        let acceptor = acceptor.clone();
        let shake_hands = move |stream, _, _| timeout(CONNECT_TIMEOUT, acceptor.accept(stream));
        tasks.spawn(accept::serve(listener, CONNECTION_LIMITS, shake_hands));
    }
    Ok(tasks)
}

/// Accepts any certificate, but still requires the server to have that certificate's private key.
#[derive(Debug)]
struct AnyIssuer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyIssuer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
