//! The client for one other node's agent. It verifies that the agent which answers really is that node's.

use std::net::{IpAddr, SocketAddr};

use joinwright_model::plan::{ClusterNode, Plan};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::{Connection, PacketSize};
use super::tls::AgentTls;
use crate::host::network::request_error::RequestError;

/// Sends requests to the agent of `peer`. More methods, which exchange host ids and test the network, are in `probing`.
pub struct PeerClient<'a> {
    pub tls: &'a AgentTls,
    /// What this node's bundle says about the node and the cluster.
    pub plan: &'a Plan,
    pub peer: &'a ClusterNode,
}

impl PeerClient<'_> {
    /// Sends one request on a new connection.
    ///
    /// The connection comes from this node's primary address, because a control plane checks the caller's address. Left
    /// to itself, the kernel might choose another source address.
    ///
    /// It uses small packets, so that it works even on a path that loses large ones.
    pub async fn call<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T, RequestError> {
        let source = self.plan.node.addresses.primary();
        let mut connection = self.connect(Some(source), PacketSize::Small).await?;
        connection.call(route, body).await
    }

    /// Connects to the peer's agent, and checks that its certificate is not revoked and has the peer's name.
    pub(super) async fn connect(
        &self,
        source: Option<IpAddr>,
        packet_size: PacketSize,
    ) -> Result<Connection, RequestError> {
        let address = SocketAddr::new(self.peer.addresses.primary(), self.plan.agent.port);
        let connection = Connection::open(self.tls, source, address, packet_size).await?;

        let identity = &connection.peer_identity;
        if self.plan.revoked_agent_keys.contains(&identity.key_fingerprint) {
            return Err(RequestError::ServerCertificate("it has been revoked".to_owned()));
        }
        if identity.name != self.peer.name.as_str() {
            let reason = format!("it was issued to {}, not to {}", identity.name, self.peer.name);
            return Err(RequestError::ServerCertificate(reason));
        }
        Ok(connection)
    }
}
