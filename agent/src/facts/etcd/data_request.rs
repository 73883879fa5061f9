//! Asks the host at an etcd member's peer address which etcd data it has.

use std::net::{IpAddr, SocketAddr};

use joinwright_model::plan::ClusterNode;

use super::data_search::search_for_etcd_data;
use crate::etcd::data_report::EtcdDataReport;
use crate::etcd::{Member, parse_urls};
use crate::facts::Facts;
use crate::host::block_on;
use crate::host::network::tcp;
use crate::peer::client::PeerClient;
use crate::peer::protocol;

/// Gets a report of the etcd data on the host that has all of the member's peer addresses. The error says why no report
/// is available.
///
/// If the member is on this host, the disk is searched directly. Otherwise the agent of the matching node in the bundle
/// is asked.
pub fn request_data_report(facts: &Facts, member: &Member) -> Result<EtcdDataReport, String> {
    let addresses = resolve_peer_addresses(member)?;
    let links = facts.links().map_err(|error| error.reason)?;
    if addresses.iter().all(|address| links.find_address(*address).is_some()) {
        return search_for_etcd_data(facts).map_err(|error| error.reason);
    }

    let plan = facts.expected.plan_from_bundle().ok_or(
        "this host has no bundle, so it cannot contact other agents. If that host was reinstalled, run this command \
         there",
    )?;
    let peer = plan
        .peers
        .iter()
        .find(|peer| has_all_addresses(peer, &addresses))
        .ok_or("no node in the bundle has the member's address")?;

    let tls = facts.expected.agent_tls().map_err(|error| format!("{error:#}"))?;
    let client = PeerClient { tls: &tls, plan, peer };
    let reply = block_on(client.call(protocol::ETCD_DATA_ROUTE, &())).map_err(|error| error.to_string())?;
    reply.map_err(|error| format!("the agent of {} at {}: {error}", peer.name, peer.addresses.primary()))
}

fn has_all_addresses(node: &ClusterNode, addresses: &[IpAddr]) -> bool {
    addresses
        .iter()
        .all(|wanted| node.addresses.iter().any(|address| address == *wanted))
}

/// Resolves all of a member's peer URLs. Fails if they do not identify one host, as with a loopback address.
fn resolve_peer_addresses(member: &Member) -> Result<Vec<IpAddr>, String> {
    let urls = parse_urls(&member.peer_urls);
    let mut addresses = Vec::new();
    for url in &urls {
        let resolved = block_on(tcp::resolve(&url.endpoint))
            .map_err(|error| error.to_string())?
            .map_err(|reason| format!("{url} does not resolve: {reason}"))?;
        addresses.extend(resolved.iter().map(SocketAddr::ip));
    }

    let has_unparsed_url = urls.len() < member.peer_urls.len();
    if addresses.is_empty() || has_unparsed_url || addresses.iter().any(IpAddr::is_loopback) {
        return Err("the member's peer URL does not identify a host".to_owned());
    }
    Ok(addresses)
}
