//! Connections, each bounded in number, size and time.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::Agent;
use super::routes::Call;
use crate::host::network::accept;
use crate::host::network::accept::{Limits, Progress};
use crate::peer::tls::Identity;

const HANDSHAKE: Duration = Duration::from_secs(5);
const LIMITS: Limits = Limits {
    total: 128,
    per_address: 16,
    first_byte: HANDSHAKE,
};
/// This also ends whatever the caller had us watch for.
const CONNECTION: Duration = Duration::from_secs(30);
const LARGEST_HEAD: usize = 16 << 10;

async fn handle(agent: Arc<Agent>, stream: TcpStream, address: IpAddr, progress: Arc<Progress>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let stream = timeout(
        HANDSHAKE,
        tokio_rustls::TlsAcceptor::from(agent.tls.server.clone()).accept(stream),
    )
    .await
    .ok()?
    .ok()?;
    let call = Call::new(agent, Identity::of(stream.get_ref().1)?, address);
    progress.set_authenticated();
    let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(call.answer(request).await) });
    let serving = http1::Builder::new()
        .max_buf_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    timeout(CONNECTION, serving).await.ok()?.ok()
}

pub async fn accept(agent: &Arc<Agent>, listener: TcpListener) {
    let agent = agent.clone();
    accept::serve(listener, LIMITS, move |stream, address, progress| {
        handle(agent, stream, address, progress)
    })
    .await;
}
