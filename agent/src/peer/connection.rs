//! One connection to another agent, over which JSON requests are sent one after another.

use std::error::Error;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::identity::PeerIdentity;
use super::tls::AgentTls;
use crate::host::network::reachability::CONNECT_TIMEOUT;
use crate::host::network::request_error::RequestError;
use crate::host::network::tcp;

/// The time limit for one request. It is longer than the TCP probes that a request may ask the server to make.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 4 << 20;
/// How much of a server's error message is quoted.
const MAX_QUOTED_CHARS: usize = 300;
/// The TCP maximum segment size that every IP path must support.
const MINIMUM_MSS: u32 = 536;

/// The size of the packets that a connection uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PacketSize {
    /// Small enough for any path. So agents can still talk over a path that loses large packets, and report that.
    Small,
    /// As large as the kernel chooses.
    Full,
}

impl PacketSize {
    fn max_segment_size(self) -> Option<u32> {
        match self {
            Self::Small => Some(MINIMUM_MSS),
            Self::Full => None,
        }
    }
}

/// An HTTP/1.1 connection with mutual TLS to another agent.
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The task that reads and writes the socket. It is `None` once its result has been taken.
    io_task: Option<JoinHandle<hyper::Result<()>>>,
    address: SocketAddr,
    /// The identity in the other agent's certificate.
    pub peer_identity: PeerIdentity,
}

impl Connection {
    /// Connects to the agent at `address`, from `source` if that is given, and completes the TLS handshake.
    pub async fn open(
        tls: &AgentTls,
        source: Option<IpAddr>,
        address: SocketAddr,
        packet_size: PacketSize,
    ) -> Result<Self, RequestError> {
        let tcp_stream = tcp::connect(source, address, packet_size.max_segment_size())
            .await
            .map_err(RequestError::Connection)?;
        let _ = tcp_stream.set_nodelay(true);

        let handshake = TlsConnector::from(tls.client.clone()).connect(address.ip().into(), tcp_stream);
        let tls_stream = timeout(CONNECT_TIMEOUT, handshake)
            .await
            .map_err(|_| RequestError::Timeout)?
            .map_err(tls_error_or_closed)?;
        let (_, session) = tls_stream.get_ref();
        let Some(peer_identity) = PeerIdentity::from_connection(session) else {
            return Err(RequestError::ServerCertificate("it cannot be read".to_owned()));
        };

        let (sender, http_connection) = http1::handshake(TokioIo::new(tls_stream))
            .await
            .map_err(tls_error_or_closed)?;
        Ok(Self {
            sender,
            io_task: Some(tokio::spawn(http_connection)),
            address,
            peer_identity,
        })
    }

    /// Posts `body` as JSON to `route`, and parses the reply.
    pub async fn call<T: DeserializeOwned>(&mut self, route: &str, body: &impl Serialize) -> Result<T, RequestError> {
        let json = serde_json::to_vec(body).map_err(other_error)?;
        let request = Request::post(route)
            .header(http::header::HOST, self.address.to_string())
            .body(Full::from(json))
            .map_err(other_error)?;

        match timeout(REQUEST_TIMEOUT, self.send(request)).await {
            Ok(Err(RequestError::Closed)) => Err(self.take_tls_error().await.unwrap_or(RequestError::Closed)),
            Ok(result) => result,
            Err(_elapsed) => Err(RequestError::Timeout),
        }
    }

    async fn send<T: DeserializeOwned>(&mut self, request: Request<Full<Bytes>>) -> Result<T, RequestError> {
        self.sender.ready().await.map_err(tls_error_or_closed)?;
        let response = self.sender.send_request(request).await.map_err(tls_error_or_closed)?;
        let status = response.status();
        let limited_body = Limited::new(response.into_body(), MAX_REPLY_BYTES);
        let body = limited_body.collect().await.map_err(other_error)?.to_bytes();

        if status != StatusCode::OK {
            let message = String::from_utf8_lossy(&body).chars().take(MAX_QUOTED_CHARS).collect();
            return Err(RequestError::Status(status.as_u16(), message));
        }
        serde_json::from_slice(&body).map_err(|_| RequestError::unexpected_reply())
    }

    /// Returns the TLS error that closed the connection, if there was one.
    ///
    /// If a TLS alert arrives before the request is sent, only the I/O task sees it.
    async fn take_tls_error(&mut self) -> Option<RequestError> {
        let io_task = self.io_task.take()?;
        let finished_task = timeout(CONNECT_TIMEOUT, io_task).await.ok()?;
        let io_result = finished_task.ok()?;
        RequestError::from_tls_error(&io_result.err()?)
    }
}

fn tls_error_or_closed(error: impl Error + 'static) -> RequestError {
    RequestError::from_tls_error(&error).unwrap_or(RequestError::Closed)
}

fn other_error(error: impl Display) -> RequestError {
    RequestError::Other(error.to_string())
}
