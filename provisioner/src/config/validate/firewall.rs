//! Validates the `firewall` section.

use std::collections::BTreeSet;

use joinwright_model::names::Role;
use joinwright_model::plan::{self, ExtraPort};
use joinwright_model::ports::{ETCD_CLIENT, ETCD_PEER, Traffic};

use crate::config::cluster::Firewall;
use crate::config::parsed;
use crate::limits::MAX_EXTRA_PORTS;
use crate::yaml::{Located, Problems, ShortOrLong};

/// An item of `firewall.extraPorts`: either the traffic alone, or a map with the keys `port`, `from` and `roles`.
type ExtraPortItem = Located<ShortOrLong<Traffic, parsed::ExtraPort>>;

/// Returns the firewall settings, with defaults for those that are not set.
pub fn validate(section: Option<&parsed::Firewall>, problems: &mut Problems) -> Firewall {
    let empty_section = parsed::Firewall::default();
    let section = section.unwrap_or(&empty_section);
    let items = section.extra_ports.items();

    check_extra_port_limit(items, problems);
    let extra_ports = items.iter().filter_map(|item| validate_extra_port(item, problems));
    Firewall {
        mode: section.mode.get().copied().unwrap_or(plan::Firewall::default().mode),
        extra_ports: extra_ports.collect(),
    }
}

fn check_extra_port_limit(items: &[ExtraPortItem], problems: &mut Problems) {
    let mut count = 0;
    for item in items {
        count += match &item.value {
            ShortOrLong::Short(_) => 1,
            // A port counts once for each source in `from`, and once if it has none.
            ShortOrLong::Long(port) => port.from.items().len().max(1),
        };
    }

    if count > MAX_EXTRA_PORTS
        && let Some(last_item) = items.last()
    {
        problems.add_error(
            &last_item.location,
            format!("the extra ports exceed the limit of {MAX_EXTRA_PORTS}, counting each item of `from` as one port"),
            "Combine ports into ranges, and addresses into subnets.",
        );
    }
}

/// Returns the port, and the roles of the hosts that open it. No roles means every host.
fn validate_extra_port(item: &ExtraPortItem, problems: &mut Problems) -> Option<(ExtraPort, Vec<Role>)> {
    let mut sources = BTreeSet::new();
    let mut roles = Vec::new();
    let traffic = match &item.value {
        ShortOrLong::Short(traffic) => *traffic,
        ShortOrLong::Long(port) => {
            sources.extend(port.from.items().iter().map(|source| source.0));
            roles.extend(port.roles.items().iter().map(|role| role.value));
            *port.port.get()?
        }
    };

    // Without `from`, the port is open to the subnets of the nodes and pods.
    let is_open_to_subnet = sources.is_empty() || sources.iter().any(|net| net.prefix_len() < net.max_prefix_len());
    let includes_etcd = traffic.includes_tcp_port(ETCD_CLIENT) || traffic.includes_tcp_port(ETCD_PEER);
    if includes_etcd && is_open_to_subnet {
        problems.add_error(
            &item.location,
            "this includes an etcd port, which may be opened to single addresses only",
            "List the addresses under `from`, without any subnet.",
        );
    }

    let port = ExtraPort {
        traffic,
        from: sources.into_iter().collect(),
    };
    Some((port, roles))
}
