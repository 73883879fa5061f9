//! The `firewall` section of the cluster file.

use ipnet::IpNet;
use joinwright_model::InvalidValue;
use joinwright_model::names::Role;
use joinwright_model::net::{parse_address, parse_subnet};
use joinwright_model::ports::{FirewallMode, Traffic};

use crate::yaml::{Field, List, Required, ShortOrLong, impl_scalars, sections};

sections! {
    /// The `firewall` section.
    Firewall {
        /// With open, `apply` opens the ports that the cluster needs. With check, the firewall is checked but never
        /// changed. Default: open.
        "mode" mode: Field<FirewallMode>,
        /// Additional ports to check and open. Each is a port, such as 9100 or 53/udp, or a map.
        "extraPorts" extra_ports: Field<List<ShortOrLong<Traffic, ExtraPort>>>,
    }

    /// The long form of an item of `firewall.extraPorts`.
    ExtraPort {
        /// A port, port range or protocol, such as 9100, 53/udp, 8000-8010/tcp, vrrp or `IP protocol 50`.
        "port" port: Required<Traffic>,
        /// The addresses or subnets that may connect to the port. Default: the cluster's nodes and pods.
        "from" from: Field<List<SourceSubnet>>,
        /// The roles of the hosts on which to open the port. Default: every host.
        "roles" roles: Field<List<Role>>,
    }
}

/// A subnet that may connect to a port. A single address is read as a /32 or /128.
#[derive(Debug)]
pub struct SourceSubnet(pub IpNet);

impl_scalars! {
    SourceSubnet: parse_source_subnet => {"type": "string"};
}

fn parse_source_subnet(text: &str) -> Result<SourceSubnet, InvalidValue> {
    let subnet = if text.contains('/') {
        parse_subnet(text)?
    } else {
        IpNet::from(parse_address(text)?)
    };
    Ok(SourceSubnet(subnet))
}
