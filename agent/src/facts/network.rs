//! Finds the node's network interface, and the programs that listen on its ports.

use joinwright_model::net::{Family, HasFamily};

use super::{FactResult, Facts};
use crate::host::network::sockets::{self, Listener};

/// Finds the sockets that listen on the ports which this node's roles need.
pub fn read_listeners(facts: &Facts) -> FactResult<Vec<Listener>> {
    let ports = facts.expected.port_layout().ports_on(&facts.expected.roles);
    let traffic: Vec<_> = ports.iter().map(|port| port.traffic).collect();
    Ok(sockets::find_listeners(&traffic)?)
}

impl Facts {
    /// Returns the name of the interface that has the node's IPv4 address. Falls back to the interface of the default
    /// IPv4 route.
    pub(super) fn node_interface(&self) -> FactResult<Option<String>> {
        let links = self.links()?;
        let mut ipv4_addresses = self.expected.addresses.iter().filter(|address| address.is_ipv4());
        if let Some(address) = ipv4_addresses.find_map(|address| links.find_address(*address)) {
            return Ok(Some(address.interface.clone()));
        }
        let default_route = links
            .default_routes()
            .find(|route| route.destination.family() == Family::V4);
        Ok(default_route.map(|route| route.interface.clone()))
    }
}
