//! Asking the host at a member's peer address what it holds.

use std::net::{IpAddr, SocketAddr};

use super::testimony::testimony;
use crate::etcd::data_report::EtcdDataReport;
use crate::etcd::{Member, parse_urls};
use crate::facts::Facts;
use crate::host::block_on;
use crate::host::network::probe;
use crate::peer::protocol;
use crate::peer::visit::PeerClient;

/// Every address behind its peer URLs.
fn addresses(member: &Member) -> Result<Vec<IpAddr>, String> {
    let (urls, mut found) = (parse_urls(&member.peer_urls), Vec::new());
    for url in &urls {
        let resolved = block_on(probe::resolve(&url.endpoint)).map_err(|error| error.to_string())?;
        found.extend(
            resolved
                .map_err(|why| format!("{url} does not resolve: {why}"))?
                .iter()
                .map(SocketAddr::ip),
        );
    }
    if found.is_empty() || urls.len() < member.peer_urls.len() || found.iter().any(IpAddr::is_loopback) {
        return Err("its peer URL does not tell which host it is on".to_owned());
    }
    Ok(found)
}

/// The error says why there is no witness.
pub fn hear(facts: &Facts, member: &Member) -> Result<EtcdDataReport, String> {
    let (addresses, links) = (addresses(member)?, facts.links().map_err(|unread| unread.reason)?);
    if addresses.iter().all(|address| links.find(*address).is_some()) {
        return testimony(facts).map_err(|unread| unread.reason);
    }
    let plan = facts
        .expected
        .plan()
        .ok_or("without a bundle no agent is asked; a reinstalled host can run this itself")?;
    let mut peers = plan.peers.iter();
    let peer = peers.find(|peer| {
        addresses
            .iter()
            .all(|address| peer.addresses.iter().any(|own| own == *address))
    });
    let peer = peer.ok_or("no node of the plan has its address")?;
    let (tls, address) = (
        facts.expected.agent_tls().map_err(|error| format!("{error:#}"))?,
        peer.addresses.primary(),
    );
    let asked = block_on(PeerClient { tls: &tls, plan, peer }.call(protocol::ETCD_DATA, &()));
    asked
        .map_err(|error| error.to_string())?
        .map_err(|trouble| format!("the agent of {} at {address}: {trouble}", peer.name))
}
