//! A connection to another agent.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::tls::{Identity, Tls};
use crate::host::network::https::RequestError;
use crate::host::network::probe;

/// Longer than the TCP probes that one request may ask for.
const REQUEST: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packets {
    /// Small enough for any path, so that a path which loses large packets can be told of it.
    Small,
    Full,
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The task that reads and writes the socket, until its result has been taken.
    driver: Option<JoinHandle<hyper::Result<()>>>,
    address: SocketAddr,
    pub peer: Identity,
}

impl Connection {
    pub async fn open(
        tls: &Tls,
        source: Option<IpAddr>,
        address: SocketAddr,
        packets: Packets,
    ) -> Result<Self, RequestError> {
        let stream = probe::open(source, address, (packets == Packets::Small).then_some(536))
            .await
            .map_err(RequestError::Connection)?;
        let _ = stream.set_nodelay(true);
        let handshake = tokio_rustls::TlsConnector::from(tls.client.clone()).connect(address.ip().into(), stream);
        let stream = timeout(probe::PATIENCE, handshake)
            .await
            .map_err(|_| RequestError::Silent)?
            .map_err(|error| trouble(&error))?;
        let peer =
            Identity::of(stream.get_ref().1).ok_or(RequestError::ServerCertificate("it cannot be read".into()))?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| trouble(&error))?;
        Ok(Self {
            sender,
            driver: Some(tokio::spawn(connection)),
            address,
            peer,
        })
    }

    pub async fn call<T: DeserializeOwned>(&mut self, route: &str, body: &impl Serialize) -> Result<T, RequestError> {
        let other = |error: &dyn std::error::Error| RequestError::Other(error.to_string());
        let request = http::Request::post(route).header(http::header::HOST, self.address.to_string());
        let json = serde_json::to_vec(body).map_err(|error| other(&error))?;
        let request = request.body(Full::from(json)).map_err(|error| other(&error))?;
        let exchange = async {
            self.sender.ready().await.map_err(|error| trouble(&error))?;
            let (head, body) = self
                .sender
                .send_request(request)
                .await
                .map_err(|error| trouble(&error))?
                .into_parts();
            let body = Limited::new(body, LARGEST_REPLY)
                .collect()
                .await
                .map_err(|error| other(&*error))?
                .to_bytes();
            match head.status.as_u16() {
                200 => serde_json::from_slice(&body)
                    .map_err(|_| RequestError::Other("its answer is not what was asked for".into())),
                status => Err(RequestError::Status(
                    status,
                    String::from_utf8_lossy(&body).chars().take(300).collect(),
                )),
            }
        };
        match timeout(REQUEST, exchange).await.unwrap_or(Err(RequestError::Silent)) {
            Err(RequestError::Closed) => Err(self.why_closed().await.unwrap_or(RequestError::Closed)),
            outcome => outcome,
        }
    }

    /// A TLS alert that comes before the request is sent reaches only the driver.
    async fn why_closed(&mut self) -> Option<RequestError> {
        let ended = timeout(probe::PATIENCE, self.driver.take()?).await.ok()?.ok()?;
        RequestError::of_tls(&ended.err()?)
    }
}

fn trouble(error: &(dyn std::error::Error + 'static)) -> RequestError {
    RequestError::of_tls(error).unwrap_or(RequestError::Closed)
}
