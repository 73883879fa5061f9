//! Reads the facts about the API endpoint that apply both before and after the join: its addresses, whether an API
//! server replies there, and whether this host has a Node object.

use std::net::SocketAddr;

use joinwright_model::ports::API_SERVER;

use super::{FactError, FactResult, Facts};
use crate::host::block_on;
use crate::host::network::request_error::RequestError;
use crate::host::network::tcp;
use crate::kube::api::{self, ApiServerInfo, nodes};
use crate::kube::objects::Node;

/// Resolves the API endpoint. The inner error says why its name does not resolve.
pub fn resolve_endpoint(facts: &Facts) -> FactResult<Result<Vec<SocketAddr>, String>> {
    Ok(block_on(tcp::resolve(facts.api_endpoint()?))?)
}

/// Asks the API endpoint for its version, anonymously. While that fails, the agent's service asks less often.
pub fn query_api_server(facts: &Facts) -> FactResult<Result<ApiServerInfo, RequestError>> {
    let kept_between_runs = &facts.cross_run;
    kept_between_runs
        .api_backoff
        .query_unless_paused(kept_between_runs.service_interval, Result::is_err, || {
            let api_client = facts.api_endpoint_client(facts.anonymous_credentials())?;
            Ok(api_client.call(api::get_server_info)?)
        })
}

/// Gets this host's Node object.
///
/// A joined node uses the kubelet's credentials. A joining node uses the short-lived client certificate that it got in
/// place of a bootstrap token. Any other host searches the list of Nodes, which it gets with the bootstrap token or
/// from a control plane's agent.
pub fn get_own_node(facts: &Facts) -> FactResult<Result<Option<Node>, RequestError>> {
    facts.require_api_server()?;
    let name = &facts.expected.name;

    let api_client = if facts.expected.has_joined() {
        facts.kubelet_client()?
    } else if let Some(join_certificate) = &facts.expected.join_certificate {
        let credentials = facts.certificate_credentials(join_certificate.clone())?;
        facts.api_endpoint_client(Ok(credentials))?
    } else {
        let node = facts.cluster_view()?.nodes.iter().find(|node| node.name == *name);
        return Ok(Ok(node.cloned()));
    };
    Ok(api_client.call(async |client| nodes::get_node(client, name).await)?)
}

impl Facts {
    /// Whether an API server of this cluster is ready at the endpoint, which it is only while its etcd has a quorum.
    pub fn is_api_server_ready(&self) -> bool {
        let Ok(client) = self.api_endpoint_client(self.anonymous_credentials()) else {
            return false;
        };
        matches!(client.call(api::get_failed_readiness_checks), Ok(Ok(failed)) if failed.is_empty())
    }

    /// Returns the API server's reply, for a check that cannot run without it. Fails if the server does not reply.
    pub fn require_api_server(&self) -> FactResult<&ApiServerInfo> {
        let reply = self.api_server()?.as_ref();
        reply.map_err(|error| {
            FactError::explained_by_check("cluster.api", format!("the API server is unavailable: {error}"))
        })
    }

    /// Whether something of the user's has to listen at the API endpoint.
    pub fn needs_load_balancer(&self) -> FactResult<bool> {
        let virtual_endpoint = self
            .expected
            .virtual_ip()
            .map(|address| SocketAddr::new(address, API_SERVER));
        let addresses = self.endpoint_addresses()?.as_deref().unwrap_or_default();
        let is_virtual_ip = virtual_endpoint.is_some_and(|endpoint| addresses.contains(&endpoint));
        Ok(!is_virtual_ip && !self.endpoint_is_own_api_server()?)
    }

    /// Whether the API endpoint is the API server that this host runs or will run, with no load balancer in between.
    fn endpoint_is_own_api_server(&self) -> FactResult<bool> {
        let links = self.links()?;
        let Ok(addresses) = self.endpoint_addresses()? else {
            return Ok(false);
        };
        Ok(addresses
            .iter()
            .any(|address| address.port() == API_SERVER && links.find_address(address.ip()).is_some()))
    }
}
