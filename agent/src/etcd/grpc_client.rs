//! A gRPC client for the two requests that every check of etcd makes: the status, and a linearizable read.
//!
//! etcd's JSON gateway serves both too. But if etcd requires client certificates, it logs a warning each time that
//! either request comes through the gateway.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use joinwright_model::net::Endpoint;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;

use crate::host::network::grpc::Channel;
use crate::host::network::https::Credentials;
use crate::host::network::request_error::RequestError;
use crate::host::network::tcp;

/// The time allowed for connecting, and for each request.
const TIMEOUT: Duration = Duration::from_secs(4);

/// The fields of `etcdserverpb.ResponseHeader` that the agent uses.
#[derive(Message)]
pub struct ResponseHeader {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
}

/// The fields of `etcdserverpb.StatusResponse` that the agent uses.
#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, required, tag = "1")]
    pub header: ResponseHeader,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(uint64, tag = "3")]
    pub db_size: u64,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    #[prost(uint64, tag = "5")]
    pub raft_index: u64,
    #[prost(uint64, tag = "6")]
    pub raft_term: u64,
    #[prost(uint64, tag = "7")]
    pub raft_applied_index: u64,
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
    #[prost(uint64, tag = "9")]
    pub db_size_in_use: u64,
    #[prost(bool, tag = "10")]
    pub is_learner: bool,
}

#[derive(Message)]
struct RangeRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bool, tag = "9")]
    count_only: bool,
}

/// A gRPC connection to one etcd member, over mutual TLS.
pub struct GrpcClient {
    channel: Channel,
}

impl GrpcClient {
    /// Connects to `endpoint` at `address`. Returns `None` if there is no client certificate, or on any failure.
    ///
    /// No error is returned, because the caller then tries the gateway, and reports that attempt's error if it fails
    /// too.
    pub async fn connect(endpoint: &Endpoint, address: SocketAddr, credentials: &Credentials) -> Option<Self> {
        let connector = tokio_rustls::TlsConnector::from(Arc::new(tls_config(credentials)?));
        let server_name = ServerName::try_from(endpoint.host.to_string()).ok()?;
        let base_url = format!("https://{endpoint}/etcdserverpb");

        let open_channel = async {
            let source_address = None;
            let max_segment_size = None;
            let tcp_stream = tcp::connect(source_address, address, max_segment_size).await.ok()?;
            tcp_stream.set_nodelay(true).ok()?;
            let tls_stream = connector.connect(server_name, tcp_stream).await.ok()?;
            Channel::open(tls_stream, &base_url).await.ok()
        };
        let channel = timeout(TIMEOUT, open_channel).await.ok()??;
        Some(Self { channel })
    }

    /// Requests the member's status, as `etcdctl endpoint status` does.
    pub async fn status(&self) -> Result<StatusResponse, RequestError> {
        self.call("Maintenance/Status", ()).await
    }

    /// Makes a linearizable read, which only a member of a quorum can serve, and discards the result.
    pub async fn linearizable_read(&self, key: &str) -> Result<(), RequestError> {
        let request = RangeRequest {
            key: key.to_owned(),
            count_only: true,
        };
        self.call("KV/Range", request).await
    }

    async fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T, RequestError> {
        let Ok(result) = timeout(TIMEOUT, self.channel.call(method, request)).await else {
            return Err(RequestError::Timeout);
        };
        match result {
            Ok(Some(response)) => Ok(response),
            Ok(None) => Err(RequestError::Other(format!("it does not implement {method}"))),
            Err(error) => Err(RequestError::Other(format!("{error:#}"))),
        }
    }
}

/// Builds the configuration for HTTP/2 over mutual TLS. Returns `None` if the credentials are incomplete or unusable.
fn tls_config(credentials: &Credentials) -> Option<ClientConfig> {
    let identity_pem = credentials.client_pem.as_ref()?;
    let ca_pem = credentials.ca_pem.as_ref()?;

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_pem).flatten());
    let chain = CertificateDer::pem_slice_iter(identity_pem).flatten().collect();
    let key = PrivateKeyDer::from_pem_slice(identity_pem).ok()?;

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .ok()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)
        .ok()?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Some(config)
}
