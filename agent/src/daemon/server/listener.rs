//! Binds the agent's port and accepts TLS connections, with limits on their number, size and duration.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::agent::AgentServer;
use super::routes::Connection;
use crate::host::network::accept::{self, ConnectionLimits, ConnectionProgress};
use crate::host::network::links::Links;
use crate::peer::identity::{PeerIdentity, SignedSettings};

const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a connection may last. A packet capture that another agent requests ends with its connection, so this
/// limits captures too.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECTION_LIMITS: ConnectionLimits = ConnectionLimits {
    total: 128,
    per_address: 16,
    first_byte_timeout: HANDSHAKE_TIMEOUT,
};
const MAX_REQUEST_HEAD_BYTES: usize = 16 << 10;

/// Binds the agent's port. It keeps trying while the host lacks the node's address, or another agent has the port.
///
/// Only the first failure is logged. `after_first_attempt` is called whether or not that attempt succeeded.
pub async fn bind_when_possible(server: &AgentServer, after_first_attempt: impl FnOnce()) -> TcpListener {
    let mut attempt = bind(server).await;
    if let Err(error) = &attempt {
        log::warn!("waiting to listen for other agents, because {error:#}");
    }
    after_first_attempt();

    loop {
        if let Ok(listener) = attempt {
            return listener;
        }
        tokio::time::sleep(BIND_RETRY_INTERVAL).await;
        attempt = bind(server).await;
    }
}

async fn bind(server: &AgentServer) -> Result<TcpListener> {
    let plan = server.plan();
    let address = SocketAddr::new(plan.node.addresses.primary(), plan.agent.port);

    // With ip_nonlocal_bind, binding would succeed even if the bundle were meant for another host.
    Links::read()?
        .find_address(address.ip())
        .with_context(|| format!("this host lacks the bundle's address {}", address.ip()))?;
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;

    log::info!("serving {} on {address}", plan.node.name);
    server.state.lock().is_listening = true;
    Ok(listener)
}

/// Serves each connection that arrives. It never returns.
pub async fn accept_connections(server: &Arc<AgentServer>, listener: TcpListener) {
    let server = server.clone();
    accept::serve(listener, CONNECTION_LIMITS, move |stream, address, progress| {
        serve_connection(server, stream, address, progress)
    })
    .await;
}

/// Does the TLS handshake, and then answers requests. Any failure just closes the connection.
async fn serve_connection(
    server: Arc<AgentServer>,
    stream: TcpStream,
    caller_address: IpAddr,
    progress: Arc<ConnectionProgress>,
) {
    if stream.set_nodelay(true).is_err() {
        return;
    }
    let handshake = TlsAcceptor::from(server.tls.server.clone()).accept(stream);
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, handshake).await else {
        return;
    };
    let (_, tls_session) = stream.get_ref();
    let Some(caller) = PeerIdentity::from_connection(tls_session) else {
        return;
    };

    let signed_settings = SignedSettings::from_connection(tls_session);
    let connection = Connection::new(server, caller, signed_settings, caller_address);
    progress.set_authenticated();

    let service =
        hyper::service::service_fn(|request| async { Ok::<_, Infallible>(connection.respond(request).await) });
    let serving = http1::Builder::new()
        .max_buf_size(MAX_REQUEST_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_TIMEOUT, serving).await;
}
