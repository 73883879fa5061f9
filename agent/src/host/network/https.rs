//! The HTTP client for the cluster's own servers: API servers, etcd and kubelets.
//!
//! It uses no proxy, follows no redirect, and does not trust the system's CAs.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::select_ok;
use joinwright_model::net::Endpoint;
use reqwest::header::{ACCEPT, CONTENT_TYPE, DATE, HeaderMap};
use reqwest::{ClientBuilder, Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;
use tokio::time::timeout;

use super::reachability::Reachability;
use super::request_error::{RequestError, root_cause};
use super::tcp;
use crate::host::time_limit::{BUSY_REQUEST_FACTOR, TimeLimit};

const TIMEOUT: Duration = Duration::from_secs(4);
const APPLY_TIMEOUT: Duration = Duration::from_secs(40);
/// Overrides [`TIMEOUT`] for a download that may take any time.
const UNLIMITED_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);
const MAX_REPLY_BYTES: usize = 4 << 20;
/// How much of a server's error message is quoted.
const MAX_QUOTED_CHARS: usize = 200;

/// The CA with which a client verifies the server, and the client's own certificate or token.
///
/// It is deliberately not `Debug`, because it holds a private key and a token.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The CA certificates. Without them the server is not verified, so no client certificate or token is sent to it.
    pub ca_pem: Option<Vec<u8>>,
    /// The client certificate and its private key.
    pub client_pem: Option<Vec<u8>>,
    /// A bearer token.
    pub token: Option<String>,
}

/// An HTTP client for one server.
pub struct HttpClient {
    inner: reqwest::Client,
    /// The address that all requests go to: the first of the endpoint's addresses that accepted a connection.
    pub address: SocketAddr,
    base_url: String,
    token: Option<String>,
    /// Whether a request gets more time while this host is busy.
    waits_if_busy: bool,
}

impl HttpClient {
    /// Finds an address at which `endpoint` accepts connections, and creates a client for it.
    ///
    /// The TLS handshake happens with the first request, so that is where certificate errors appear.
    pub async fn connect(endpoint: &Endpoint, use_tls: bool, credentials: &Credentials) -> Result<Self, RequestError> {
        let waits_if_busy = false;
        Self::connect_with(endpoint, use_tls, credentials, waits_if_busy).await
    }

    /// Like `connect`. With `waits_if_busy`, a request gets more time while this host is busy, so that a slow host does
    /// not take the server for dead.
    pub async fn connect_with(
        endpoint: &Endpoint,
        use_tls: bool,
        credentials: &Credentials,
        waits_if_busy: bool,
    ) -> Result<Self, RequestError> {
        let mut builder = new_builder(credentials.ca_pem.as_deref())?;
        if waits_if_busy {
            let longest_wait = TIMEOUT * BUSY_REQUEST_FACTOR;
            builder = builder.timeout(longest_wait).connect_timeout(longest_wait);
        }

        // Only a verified server gets the client certificate and the token.
        let mut token = None;
        if use_tls && credentials.ca_pem.is_some() {
            if let Some(pem) = &credentials.client_pem {
                builder = builder.identity(reqwest::Identity::from_pem(pem).map_err(credentials_error)?);
            }
            token = credentials.token.clone();
        }

        let address = find_open_address(endpoint).await?;
        let builder = builder.resolve(&endpoint.host.to_string(), address);
        let scheme = if use_tls { "https" } else { "http" };
        Ok(Self {
            inner: builder.build().map_err(credentials_error)?,
            address,
            base_url: format!("{scheme}://{endpoint}"),
            token,
            waits_if_busy,
        })
    }

    pub async fn get(&self, path: &str) -> Result<HttpResponse, RequestError> {
        self.send(self.request(Method::GET, path)).await
    }

    /// Sends a GET request whose `Accept` header is `media_type`.
    pub async fn get_with_accept(&self, media_type: &str, path: &str) -> Result<HttpResponse, RequestError> {
        let request = self.request(Method::GET, path).header(ACCEPT, media_type);
        self.send(request).await
    }

    /// Sends `body` as a Kubernetes strategic merge patch.
    pub async fn patch(&self, path: &str, body: &Json) -> Result<HttpResponse, RequestError> {
        let request = self
            .request(Method::PATCH, path)
            .body(body.to_string())
            .header(CONTENT_TYPE, "application/strategic-merge-patch+json");
        self.send(request).await
    }

    /// Sends `object` as a Kubernetes server-side apply. An admission webhook may make that take long.
    pub async fn apply(&self, path: &str, object: &Json) -> Result<HttpResponse, RequestError> {
        let request = self
            .request(Method::PATCH, path)
            .body(object.to_string())
            .header(CONTENT_TYPE, "application/apply-patch+yaml")
            .timeout(APPLY_TIMEOUT);
        self.send_with_limit(request, APPLY_TIMEOUT).await
    }

    pub async fn delete(&self, path: &str, body: &Json) -> Result<HttpResponse, RequestError> {
        self.send(self.request(Method::DELETE, path).json(body)).await
    }

    pub async fn post(&self, path: &str, body: &Json) -> Result<HttpResponse, RequestError> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    /// Sends a POST request with `timeout` in place of the default one.
    pub async fn post_with_timeout(
        &self,
        timeout: Duration,
        path: &str,
        body: &Json,
    ) -> Result<HttpResponse, RequestError> {
        let request = self.request(Method::POST, path).json(body).timeout(timeout);
        self.send(request).await
    }

    /// Posts an empty JSON object, without the token, and passes each chunk of the reply to `on_chunk`.
    ///
    /// The reply may have any size and take any time, but it fails if no data arrives for `idle_timeout`.
    pub async fn post_streaming(
        &self,
        path: &str,
        idle_timeout: Duration,
        mut on_chunk: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let request = self.request(Method::POST, path).body("{}").timeout(UNLIMITED_TIMEOUT);
        let mut response = wait_for_data(idle_timeout, request.send()).await?;
        if response.status() != 200 {
            let error_reply = wait_for_data(idle_timeout, HttpResponse::read(response)).await?;
            // `json` turns an error status into an error that quotes the server's message.
            return Ok(error_reply.json()?);
        }
        while let Some(chunk) = wait_for_data(idle_timeout, response.chunk()).await? {
            on_chunk(&chunk)?;
        }
        Ok(())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.inner.request(method, format!("{}{path}", self.base_url))
    }

    async fn send(&self, request: RequestBuilder) -> Result<HttpResponse, RequestError> {
        self.send_with_limit(request, TIMEOUT).await
    }

    /// `limit_if_idle` is how long a client that waits longer on a busy host waits otherwise.
    async fn send_with_limit(
        &self,
        mut request: RequestBuilder,
        limit_if_idle: Duration,
    ) -> Result<HttpResponse, RequestError> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        // The request runs in its own task, so that a caller that gives up does not interrupt the TLS handshake. The
        // server would log that.
        let task = tokio::spawn(async { HttpResponse::read(request.send().await?).await });
        let result = if self.waits_if_busy {
            let limit = TimeLimit::for_request(limit_if_idle);
            limit.wait_for(task).await.map_err(|_| RequestError::Timeout)?
        } else {
            task.await
        };
        result.map_err(|error| RequestError::Other(error.to_string()))?
    }
}

/// Configures a client that trusts only the CAs in `ca_pem`. Without any, it accepts every certificate.
fn new_builder(ca_pem: Option<&[u8]>) -> Result<ClientBuilder, RequestError> {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let builder = reqwest::Client::builder()
        .no_proxy()
        .tls_info(true)
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT)
        .connect_timeout(TIMEOUT)
        .user_agent(concat!("joinwright-agent/", env!("CARGO_PKG_VERSION")));
    match ca_pem {
        Some(pem) => {
            let certificates = reqwest::Certificate::from_pem_bundle(pem).map_err(credentials_error)?;
            Ok(builder.tls_certs_only(certificates))
        }
        None => Ok(builder.tls_certs_only([]).tls_danger_accept_invalid_certs(true)),
    }
}

/// Probes all of the endpoint's addresses concurrently, and returns the first that accepts a connection.
async fn find_open_address(endpoint: &Endpoint) -> Result<SocketAddr, RequestError> {
    let addresses = tcp::resolve(endpoint).await.map_err(RequestError::Dns)?;
    if addresses.is_empty() {
        return Err(RequestError::Dns("it has no address".to_owned()));
    }
    let probes = addresses.into_iter().map(|address| Box::pin(require_open(address)));
    let (address, _unfinished_probes) = select_ok(probes).await?;
    Ok(address)
}

async fn require_open(address: SocketAddr) -> Result<SocketAddr, RequestError> {
    match tcp::probe(address).await {
        Reachability::Open => Ok(address),
        not_open => Err(RequestError::Connection(not_open)),
    }
}

/// Awaits one step of a download, for at most `idle_timeout`.
async fn wait_for_data<T, E: Into<RequestError>>(
    idle_timeout: Duration,
    step: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    match timeout(idle_timeout, step).await {
        Ok(Ok(data)) => Ok(data),
        Ok(Err(error)) => Err(anyhow::Error::new::<RequestError>(error.into())),
        Err(_elapsed) => Err(anyhow!("no data arrived for {} s", idle_timeout.as_secs())),
    }
}

fn credentials_error(error: reqwest::Error) -> RequestError {
    RequestError::Credentials(root_cause(&error))
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        if let Some(tls_error) = Self::from_tls_error(&error) {
            tls_error
        } else if error.is_timeout() {
            Self::Timeout
        } else if error.is_connect() || error.is_request() {
            Self::Closed
        } else {
            Self::Other(root_cause(&error))
        }
    }
}

/// A complete HTTP response, with any status.
pub struct HttpResponse {
    pub status: u16,
    /// How far the server's clock is ahead of this host's. It comes from the `Date` header, so it is exact to a second.
    pub clock_offset: Option<time::Duration>,
    /// The server's certificate, as DER.
    pub server_certificate: Option<Vec<u8>>,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl HttpResponse {
    /// Reads the whole body, up to [`MAX_REPLY_BYTES`].
    async fn read(mut response: reqwest::Response) -> Result<Self, RequestError> {
        let server_time = parse_date_header(response.headers());
        let clock_offset = server_time.map(|server_time| server_time - OffsetDateTime::now_utc());

        let tls = response.extensions().get::<reqwest::tls::TlsInfo>();
        let server_certificate = tls.and_then(|tls| tls.peer_certificate()).map(<[u8]>::to_vec);
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            if body.len() > MAX_REPLY_BYTES {
                let reason = format!("its reply is larger than {} MiB", MAX_REPLY_BYTES >> 20);
                return Err(RequestError::Other(reason));
            }
        }
        Ok(Self {
            status: response.status().as_u16(),
            clock_offset,
            server_certificate,
            headers: std::mem::take(response.headers_mut()),
            body,
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the body as text, whatever the status is.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// Parses the body as JSON if the status is 2xx. Any other status gives an error that quotes the server's message.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, RequestError> {
        if !(200..300).contains(&self.status) {
            return Err(RequestError::Status(self.status, self.error_message()));
        }
        serde_json::from_slice(&self.body).map_err(|_| RequestError::unexpected_reply())
    }

    /// Returns the `message` of a JSON body, as Kubernetes and etcd send it, or else the body's first line.
    fn error_message(&self) -> String {
        let json: Json = serde_json::from_slice(&self.body).unwrap_or_default();
        let text = self.text();
        let message = json["message"].as_str().or(text.lines().next()).unwrap_or_default();
        message.chars().take(MAX_QUOTED_CHARS).collect()
    }
}

fn parse_date_header(headers: &HeaderMap) -> Option<OffsetDateTime> {
    let date = headers.get(DATE)?.to_str().ok()?;
    OffsetDateTime::parse(date, &Rfc2822).ok()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::host::block_on;

    /// Sends a GET request to a plain TCP server, which replies with `raw_reply`. The client has a token, but no CA.
    ///
    /// Returns the client's result, and the request that the server received.
    fn get_from_fake_server(use_tls: bool, raw_reply: &'static str) -> (Result<HttpResponse, RequestError>, String) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let mut request = [0; 4096];
            let length = stream.read(&mut request).unwrap();
            stream.write_all(raw_reply.as_bytes()).unwrap();
            String::from_utf8_lossy(&request[..length]).into_owned()
        });

        let credentials = Credentials {
            token: Some("secret-token".to_owned()),
            ..Credentials::default()
        };
        let endpoint = Endpoint::from_address(address.ip(), address.port());
        let client = block_on(HttpClient::connect(&endpoint, use_tls, &credentials))
            .unwrap()
            .unwrap();
        let result = block_on(client.get("/")).unwrap();
        (result, server.join().unwrap())
    }

    #[test]
    fn a_server_without_tls_and_one_that_closes_the_connection_give_different_errors() {
        let use_tls = true;
        let (result, _) = get_from_fake_server(use_tls, "HTTP/1.1 400 Bad Request\r\n\r\n");
        assert_eq!(result.err(), Some(RequestError::NotTls));

        let (result, _) = get_from_fake_server(use_tls, "");
        assert_eq!(result.err(), Some(RequestError::Closed));
    }

    #[test]
    fn an_unverified_server_gets_no_token_and_its_redirect_is_not_followed() {
        let redirect = "HTTP/1.1 302 Found\r\nLocation: /other\r\nDate: Mon, 01 Jan 2001 00:00:00 GMT\r\n\
                        Content-Length: 0\r\n\r\n";
        let use_tls = false;
        let (result, request) = get_from_fake_server(use_tls, redirect);
        assert!(!request.contains("secret-token"), "{request}");

        let response = result.unwrap();
        assert_eq!(response.status, 302);
        assert!(response.clock_offset.unwrap() < time::Duration::days(-365 * 20));
    }
}
