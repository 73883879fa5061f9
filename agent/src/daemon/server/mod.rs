//! The HTTPS server through which the other nodes' agents, and `joinwright status`, talk to this agent.
//!
//! The agent's systemd service runs it. On a host where that is not running, `check --wait` runs it temporarily.

/// The server for one bundle, and who may use it.
mod agent;
/// Decides which nodes a control plane serves.
mod callers;
/// Answers another agent's check-in, in which it sends its host's ids, such as its machine-id.
mod check_in_handler;
/// Regularly checks in with the other agents.
mod check_in_sender;
/// The requests that only a control plane serves.
mod control_plane;
/// What a control plane does for another node's `converge`.
mod converge;
/// Tells whether a Node's lease is still being renewed.
mod leases;
/// Binds the port, and accepts TLS connections.
mod listener;
/// Enrols hosts in pools, and removes the pools' silent nodes.
pub mod pools;
/// The error with which a request is refused.
mod refusal;
/// The hosts that have checked in, and which of them are clones.
mod registry;
/// Passes each request to its handler.
mod routes;
/// A hash that saves memory.
mod short_hash;
/// What the server keeps when the bundle changes.
mod state;

use std::sync::{Arc, mpsc};

use crate::bundle::Bundle;
use crate::host::block_on;
pub use agent::AgentServer;
pub use state::{ServerMode, ServerState};

/// Answers requests, and checks in with the other agents. It never returns.
///
/// It first waits until the host has the node's address and the port is free. `after_first_bind_attempt` is called
/// after the first try, whether or not that succeeded.
pub async fn serve(server: Arc<AgentServer>, after_first_bind_attempt: impl FnOnce()) {
    let listener = listener::bind_when_possible(&server, after_first_bind_attempt).await;
    tokio::join!(
        listener::accept_connections(&server, listener),
        check_in_sender::check_in_forever(&server)
    );
}

/// Runs a server on a background thread until the program ends. If the service has the port, the thread waits for it.
///
/// Returns `None` if the server cannot be started, for example because the agent's key is unreadable.
pub fn start_temporary_server(bundle: Bundle) -> Option<ServerState> {
    let state = ServerState::new(ServerMode::Temporary);
    let server = AgentServer::new(bundle, &state).ok()?;

    let (bind_attempted, wait_for_bind_attempt) = mpsc::channel();
    let after_first_bind_attempt = move || {
        let _ = bind_attempted.send(());
    };
    std::thread::Builder::new()
        .spawn(move || block_on(serve(server, after_first_bind_attempt)))
        .ok()?;

    wait_for_bind_attempt.recv().ok()?;
    Some(state)
}
