//! The two calls that every check of etcd makes, over gRPC.
//!
//! Where clients need a certificate, etcd logs a warning each time one of them comes through its JSON gateway.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use joinwright_model::net::Endpoint;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;

use crate::host::network::grpc::Channel;
use crate::host::network::https::{Credentials, RequestError};
use crate::host::network::probe;

const TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Message)]
pub struct ResponseHeader {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
}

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

pub struct Rpc(Channel);

fn tls_config(credentials: &Credentials) -> Option<ClientConfig> {
    let identity = credentials.identity.as_ref()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(credentials.authority.as_ref()?).flatten());
    let chain = CertificateDer::pem_slice_iter(identity).flatten().collect();
    let key = PrivateKeyDer::from_pem_slice(identity).ok()?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .ok()?;
    let mut config = builder
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)
        .ok()?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Some(config)
}

impl Rpc {
    /// `None` without a client certificate, or if it fails. The gateway then answers, or shows what is wrong.
    pub async fn connect(endpoint: &Endpoint, address: SocketAddr, credentials: &Credentials) -> Option<Self> {
        let connector = tokio_rustls::TlsConnector::from(Arc::new(tls_config(credentials)?));
        let name = ServerName::try_from(endpoint.host.to_string()).ok()?;
        let open = async {
            let stream = probe::open(None, address, None).await.ok()?;
            stream.set_nodelay(true).ok()?;
            let stream = connector.connect(name, stream).await.ok()?;
            Channel::open(stream, &format!("https://{endpoint}/etcdserverpb"))
                .await
                .ok()
        };
        timeout(TIMEOUT, open).await.ok()?.map(Self)
    }

    async fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T, RequestError> {
        let reply = timeout(TIMEOUT, self.0.call(method, request))
            .await
            .map_err(|_| RequestError::Silent)?;
        let reply = reply.and_then(|reply| reply.with_context(|| format!("it lacks {method}")));
        reply.map_err(|error| RequestError::Other(format!("{error:#}")))
    }

    pub async fn status(&self) -> Result<StatusResponse, RequestError> {
        self.call("Maintenance/Status", ()).await
    }

    /// A linearizable read, which only a member of a quorum can serve.
    pub async fn read(&self, key: &str) -> Result<(), RequestError> {
        self.call(
            "KV/Range",
            RangeRequest {
                key: key.to_owned(),
                count_only: true,
            },
        )
        .await
    }
}
