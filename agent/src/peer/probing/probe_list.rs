//! Lists the probes that apply between two nodes, and sends them. A probe tests one port or IP protocol.

use std::net::IpAddr;

use futures_util::future::join_all;
use joinwright_model::names::Roles;
use joinwright_model::net::HasFamily;
use joinwright_model::plan::Plan;
use joinwright_model::ports::{PortLayout, Traffic};

use crate::peer::packets::{ProbeAddresses, send_probe};
use crate::peer::protocol::{Probe, ProbeRequest, SentProbe};

/// Returns a probe for each port or IP protocol, and each IP family, that must be open from one node to another.
///
/// Ranges of ports are not probed. They are checked only by evaluating the firewall rules.
pub fn probes_between(layout: &PortLayout, sender_roles: &Roles, receiver_roles: &Roles) -> Vec<Probe> {
    let mut probes = Vec::new();
    for port in layout.ports_between(sender_roles, receiver_roles) {
        let traffic = port.traffic;
        if !matches!(traffic, Traffic::Tcp(_) | Traffic::Udp(_) | Traffic::IpProtocol(_)) {
            continue;
        }
        for family in port.families(layout) {
            probes.push(Probe { traffic, family });
        }
    }
    probes
}

/// Sends all the probes of `request` concurrently. A probe is left out if either node has no address in its IP family.
pub async fn send_probes(request: &ProbeRequest, receiver_addresses: &[IpAddr], plan: &Plan) -> Vec<SentProbe> {
    let mut sends = Vec::new();
    for &probe in &request.probes {
        let receiver_address = receiver_addresses
            .iter()
            .find(|address| address.family() == probe.family);
        if let Some(&destination) = receiver_address
            && let Some(source) = plan.node.addresses.get(probe.family)
        {
            let addresses = ProbeAddresses { source, destination };
            sends.push(send_probe(probe, addresses, &request.nonce, plan.network.cni));
        }
    }
    join_all(sends).await
}
