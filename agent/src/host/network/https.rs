//! JSON over HTTPS to the cluster's own servers: no proxy, no redirect, no system CA.

use std::error::Error;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use joinwright_model::net::Endpoint;
use rustls::CertificateError;
use serde::de::DeserializeOwned;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;
use tokio::time::timeout;

use super::probe;
use super::probe::Reach;

const PATIENCE: Duration = Duration::from_secs(4);
const LARGEST_REPLY: usize = 4 << 20;

/// Deliberately not `Debug`: it holds a key and a token.
#[derive(Clone, Default)]
pub struct Credentials {
    /// PEM. Without it the server is not verified, and so nothing below is sent.
    pub authority: Option<Vec<u8>>,
    /// PEM: a certificate and its key.
    pub identity: Option<Vec<u8>>,
    pub token: Option<String>,
}

/// Why a request got no usable answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RequestError {
    Name(String),
    Connection(Reach),
    /// Our own certificate, key or CA file is unusable.
    Credentials(String),
    OtherAuthority,
    ServerCertificate(String),
    ClientCertificate(String),
    NotTls,
    OnlyTls,
    OnlyGrpc,
    Closed,
    Silent,
    Status(u16, String),
    Other(String),
}

impl fmt::Display for RequestError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(why) => write!(formatter, "its name does not resolve: {why}"),
            Self::Connection(reach) => reach.fmt(formatter),
            Self::Credentials(why) => write!(formatter, "this host's certificate or key is unusable: {why}"),
            Self::OtherAuthority => write!(formatter, "its certificate comes from another CA"),
            Self::ServerCertificate(why) => write!(formatter, "its certificate is refused: {why}"),
            Self::ClientCertificate(alert) => write!(formatter, "it refuses this host's certificate ({alert})"),
            Self::NotTls => write!(formatter, "what listens there does not speak TLS"),
            Self::OnlyTls => write!(formatter, "what listens there speaks only TLS"),
            Self::OnlyGrpc => write!(
                formatter,
                "etcd runs there, and serves no HTTP, as with listen-client-http-urls"
            ),
            Self::Closed => write!(formatter, "it accepts the connection and closes it"),
            Self::Silent => write!(formatter, "it accepts the connection and does not answer in time"),
            Self::Status(code, message) => write!(formatter, "it answers HTTP {code}: {message}"),
            Self::Other(why) => formatter.write_str(why),
        }
    }
}

impl Error for RequestError {}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An io::Error's `source` skips the error that it wraps.
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}

fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

impl RequestError {
    /// `None` if TLS has no part in the error.
    pub fn of_tls(error: &(dyn Error + 'static)) -> Option<Self> {
        use CertificateError::{BadSignature, UnknownIssuer, UnsupportedSignatureAlgorithmForPublicKeyContext};
        Some(
            match causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>())? {
                rustls::Error::InvalidCertificate(
                    UnknownIssuer | BadSignature | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
                ) => Self::OtherAuthority,
                rustls::Error::InvalidCertificate(why) => Self::ServerCertificate(why.to_string()),
                rustls::Error::AlertReceived(alert) => Self::ClientCertificate(format!("{alert:?}")),
                rustls::Error::InvalidMessage(_) => Self::NotTls,
                other => Self::Other(other.to_string()),
            },
        )
    }
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        match Self::of_tls(&error) {
            Some(trouble) => trouble,
            None if error.is_timeout() => Self::Silent,
            None if error.is_connect() || error.is_request() => Self::Closed,
            None => Self::Other(root_cause(&error)),
        }
    }
}

pub struct Client {
    client: reqwest::Client,
    /// The one of the endpoint's addresses that answered.
    pub address: SocketAddr,
    base: String,
    token: Option<String>,
}

pub struct Reply {
    pub status: u16,
    /// How far the server's clock is ahead of ours, to about a second.
    pub clock_lead: Option<time::Duration>,
    headers: reqwest::header::HeaderMap,
    body: Vec<u8>,
}

/// The first of the endpoint's addresses that accepts a connection.
async fn open_address(endpoint: &Endpoint) -> Result<SocketAddr, RequestError> {
    let addresses = probe::resolve(endpoint).await.map_err(RequestError::Name)?;
    let attempts = addresses.into_iter().map(|address| {
        Box::pin(async move {
            match probe::probe(address).await {
                Reach::Open => Ok(address),
                reach => Err(RequestError::Connection(reach)),
            }
        })
    });
    let attempts: Vec<_> = attempts.collect();
    if attempts.is_empty() {
        return Err(RequestError::Name("it has no address".to_owned()));
    }
    Ok(futures_util::future::select_ok(attempts).await?.0)
}

impl Client {
    pub async fn connect(endpoint: &Endpoint, tls: bool, credentials: &Credentials) -> Result<Self, RequestError> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let unusable = |error| RequestError::Credentials(root_cause(&error));
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        builder = builder.timeout(PATIENCE).connect_timeout(PATIENCE);
        builder = builder.user_agent(concat!("joinwright-agent/", env!("CARGO_PKG_VERSION")));
        builder = match &credentials.authority {
            Some(pem) => builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem).map_err(unusable)?),
            None => builder.tls_certs_only([]).tls_danger_accept_invalid_certs(true),
        };
        let verified = tls && credentials.authority.is_some();
        if let Some(pem) = credentials.identity.as_ref().filter(|_| verified) {
            builder = builder.identity(reqwest::Identity::from_pem(pem).map_err(unusable)?);
        }
        let address = open_address(endpoint).await?;
        Ok(Self {
            client: builder
                .resolve(&endpoint.host.to_string(), address)
                .build()
                .map_err(unusable)?,
            address,
            base: format!("{}://{endpoint}", if tls { "https" } else { "http" }),
            token: credentials.token.clone().filter(|_| verified),
        })
    }

    pub async fn get(&self, path: &str) -> Result<Reply, RequestError> {
        self.send(self.client.get(format!("{}{path}", self.base))).await
    }

    pub async fn get_as(&self, media_type: &str, path: &str) -> Result<Reply, RequestError> {
        self.send(
            self.client
                .get(format!("{}{path}", self.base))
                .header(reqwest::header::ACCEPT, media_type),
        )
        .await
    }

    /// With a strategic merge patch, as Kubernetes takes it.
    pub async fn patch(&self, path: &str, body: &serde_json::Value) -> Result<Reply, RequestError> {
        let request = self.client.patch(format!("{}{path}", self.base)).body(body.to_string());
        self.send(request.header(reqwest::header::CONTENT_TYPE, "application/strategic-merge-patch+json"))
            .await
    }

    pub async fn delete(&self, path: &str, body: &serde_json::Value) -> Result<Reply, RequestError> {
        self.send(self.client.delete(format!("{}{path}", self.base)).json(body))
            .await
    }

    pub async fn post(&self, path: &str, body: &serde_json::Value) -> Result<Reply, RequestError> {
        self.send(self.client.post(format!("{}{path}", self.base)).json(body))
            .await
    }

    pub async fn post_within(
        &self,
        patience: Duration,
        path: &str,
        body: &serde_json::Value,
    ) -> Result<Reply, RequestError> {
        self.send(
            self.client
                .post(format!("{}{path}", self.base))
                .json(body)
                .timeout(patience),
        )
        .await
    }

    /// Hands over the answer piece by piece. It may take any time, as long as no pause is longer than `pause`.
    pub async fn stream(
        &self,
        path: &str,
        pause: Duration,
        mut take: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let stalled = |_| anyhow::anyhow!("nothing came for {} s", pause.as_secs());
        let request = self
            .client
            .post(format!("{}{path}", self.base))
            .body("{}")
            .timeout(Duration::from_secs(u32::MAX.into()));
        let mut response = timeout(pause, request.send())
            .await
            .map_err(stalled)?
            .map_err(RequestError::from)?;
        if response.status() != 200 {
            return Ok(timeout(pause, Reply::of(response)).await.map_err(stalled)??.json()?);
        }
        while let Some(piece) = timeout(pause, response.chunk())
            .await
            .map_err(stalled)?
            .map_err(RequestError::from)?
        {
            take(&piece)?;
        }
        Ok(())
    }

    async fn send(&self, mut request: reqwest::RequestBuilder) -> Result<Reply, RequestError> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        // In a task, so that a caller who gives up does not cut a TLS handshake short, which the server would log.
        let exchange = tokio::spawn(async { Reply::of(request.send().await?).await });
        exchange.await.map_err(|error| RequestError::Other(error.to_string()))?
    }
}

impl Reply {
    async fn of(mut response: reqwest::Response) -> Result<Self, RequestError> {
        let date = response
            .headers()
            .get(reqwest::header::DATE)
            .and_then(|date| date.to_str().ok());
        let date = date.and_then(|date| OffsetDateTime::parse(date, &Rfc2822).ok());
        let clock_lead = date.map(|date| date - OffsetDateTime::now_utc());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            if body.len() > LARGEST_REPLY {
                return Err(RequestError::Other(format!(
                    "its answer is larger than {} MiB",
                    LARGEST_REPLY >> 20
                )));
            }
        }
        Ok(Self {
            status: response.status().as_u16(),
            clock_lead,
            headers: std::mem::take(response.headers_mut()),
            body,
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, RequestError> {
        if (200..300).contains(&self.status) {
            return serde_json::from_slice(&self.body)
                .map_err(|_| RequestError::Other("its answer is not what was asked for".to_owned()));
        }
        let json: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let text = self.text();
        let message = json["message"].as_str().or(text.lines().next()).unwrap_or_default();
        Err(RequestError::Status(self.status, message.chars().take(200).collect()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::host::block_on;

    /// Asks a server that reads a request and answers with `reply`. Returns the request too.
    fn ask(tls: bool, reply: &'static str) -> (Result<Reply, RequestError>, String) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = std::thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            let mut request = [0; 4096];
            let length = stream.read(&mut request).unwrap();
            stream.write_all(reply.as_bytes()).unwrap();
            String::from_utf8_lossy(&request[..length]).into_owned()
        });
        let credentials = Credentials {
            token: Some("hush".to_owned()),
            ..Credentials::default()
        };
        let endpoint = Endpoint::at(address.ip(), address.port());
        let client = block_on(Client::connect(&endpoint, tls, &credentials))
            .unwrap()
            .unwrap();
        let reply = block_on(client.get("/")).unwrap();
        (reply, server.join().unwrap())
    }

    #[test]
    fn a_plain_server_and_a_closing_one_are_told_apart() {
        assert_eq!(
            ask(true, "HTTP/1.1 400 Bad Request\r\n\r\n").0.err(),
            Some(RequestError::NotTls)
        );
        assert_eq!(ask(true, "").0.err(), Some(RequestError::Closed));
    }

    #[test]
    fn an_unverified_server_gets_no_token_and_is_not_followed() {
        let redirect = "HTTP/1.1 302 Found\r\nLocation: /other\r\nDate: Mon, 01 Jan 2001 00:00:00 GMT\r\n\
                        Content-Length: 0\r\n\r\n";
        let (reply, request) = ask(false, redirect);
        assert!(!request.contains("hush"), "{request}");
        let reply = reply.unwrap();
        assert_eq!(reply.status, 302);
        assert!(reply.clock_lead.unwrap() < time::Duration::days(-365 * 20));
    }
}
