//! Checks that the host's firewall does not let addresses outside the cluster reach etcd.

use std::net::IpAddr;

use joinwright_model::net::HasFamily;
use joinwright_model::ports::{ETCD_CLIENT, ETCD_PEER, HostGroup};

use super::boot_rules::BootRules;
use crate::checks::prelude::*;
use crate::facts::firewall::required_traffic::{FlowBuilder, FlowEnd};
use crate::firewall::rules::budget::StepBudget;
use crate::firewall::rules::flow::{CLIENT_ADDRESS_FIELD, Direction};
use crate::firewall::rules::ranges::{self, Ranges};
use crate::firewall::rules::ruleset::{Ruleset, TCP};

pub const CHECK: Check = Check {
    id: "firewall.etcd-exposure",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The host's firewall opens etcd to the cluster only",
    why: "etcd holds every Secret, so TLS should not be its only protection. This check warns if the firewall's rules \
          let an address outside the cluster reach etcd's ports. `joinwright-agent apply` only opens ports, so you \
          have to close them yourself. The check is skipped on a host whose firewall filters nothing, because there \
          may be a firewall in front of that host.",
    fix: "Restrict the rule that opens ports 2379 and 2380 to the addresses of the cluster's hosts. `apply` does not \
          do that, because it never removes a rule that it did not add.",
    preconditions: &[Precondition::HasBundle],
    evaluate,
};

/// A port that no service uses. If it is open to outsiders too, the host does not filter by port.
const UNUSED_PORT: u16 = 4;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    let node_address = match expected.plan_from_bundle() {
        Some(plan) if HostGroup::EtcdMembers.includes(&expected.roles, &expected.port_layout()) => {
            plan.node.addresses.primary()
        }
        _ => return Ok(Verdict::skip("this host runs no etcd")),
    };
    let outsiders = OutsideClients::new(facts, node_address)?;

    let boot_rules = BootRules::read(facts)?;
    let live_exposure = outsiders.find_exposure(facts.live_firewall_rules()?)?;
    let boot_exposure = match boot_rules.ruleset() {
        Some(ruleset) => outsiders.find_exposure(ruleset)?,
        // The rules for the next boot could not be read, so the live rules alone decide.
        None => EtcdExposure::Unfiltered,
    };

    let mut problems = Vec::new();
    if let EtcdExposure::Open { ports, clients } = &live_exposure {
        let verb = if ports.len() == 1 { "is" } else { "are" };
        let summary = format!("{} {verb} open to {clients}", describe_ports(ports));
        problems.push(Verdict::warn(summary, CHECK.fix));
    } else if let EtcdExposure::Open { ports, clients } = &boot_exposure {
        let summary = format!("after a reboot, {} will be open to {clients}", describe_ports(ports));
        problems.push(Verdict::warn(summary, CHECK.fix));
    }
    problems.extend(boot_rules.into_problem());

    let verdict = if live_exposure == EtcdExposure::Unfiltered {
        Verdict::skip("this host filters nothing")
    } else {
        Verdict::pass("only the cluster's addresses can reach etcd")
    };
    Ok(verdict.or_worst_of(problems))
}

fn describe_ports(ports: &[u16]) -> String {
    let noun = if ports.len() == 1 { "port" } else { "ports" };
    format!("etcd's {noun} {}", join(ports, " and "))
}

/// How far one ruleset opens etcd to addresses outside the cluster.
#[derive(PartialEq)]
enum EtcdExposure {
    /// The ruleset does not filter by port at all.
    Unfiltered,
    Closed,
    /// Some outside addresses can reach `ports`. `clients` describes those addresses.
    Open {
        ports: Vec<u16>,
        clients: String,
    },
}

/// The addresses outside the cluster, and what is needed to evaluate their connections to this node.
struct OutsideClients<'a> {
    addresses: Ranges,
    node_address: IpAddr,
    node_interface: &'a str,
    /// Describes a connection as a `Flow`, which a ruleset can evaluate.
    builder: FlowBuilder<'a>,
}

impl<'a> OutsideClients<'a> {
    fn new(facts: &'a Facts, node_address: IpAddr) -> FactResult<Self> {
        let links = facts.links()?;
        let Some(assigned) = links.find_address(node_address) else {
            let reason = format!("this host does not have the address {node_address}");
            return Err(FactError::explained_by_check("identity.address", reason));
        };

        let family = node_address.family();
        let builder = FlowBuilder::new(&facts.expected, links);
        let peers = facts.expected.peers();
        let cluster_addresses = Ranges::from_subnets(peers.iter().filter_map(|peer| peer.addresses.get(family)));
        Ok(Self {
            addresses: builder.possible_remote_addresses(family).difference(&cluster_addresses),
            node_address,
            node_interface: &assigned.interface,
            builder,
        })
    }

    fn find_exposure(&self, ruleset: &Ruleset) -> FactResult<EtcdExposure> {
        let allowed_on_client_port = self.allowed_to_connect(ruleset, ETCD_CLIENT)?;
        let allowed_on_peer_port = self.allowed_to_connect(ruleset, ETCD_PEER)?;
        let allowed_on_unused_port = self.allowed_to_connect(ruleset, UNUSED_PORT)?;

        // A host that only blocks a few addresses, on every port, still counts as unfiltered.
        let treats_ports_alike =
            allowed_on_client_port == allowed_on_unused_port && allowed_on_peer_port == allowed_on_unused_port;
        if treats_ports_alike && self.is_majority(&allowed_on_unused_port) {
            return Ok(EtcdExposure::Unfiltered);
        }

        let allowed_on_either_port = allowed_on_client_port.union(&allowed_on_peer_port);
        let Some(&(lowest_address, _)) = allowed_on_either_port.spans().first() else {
            return Ok(EtcdExposure::Closed);
        };
        let clients = if self.is_majority(&allowed_on_either_port) {
            "everyone".to_owned()
        } else {
            let example = ranges::number_to_address(lowest_address, self.node_address.family());
            format!("addresses outside the cluster, such as {example}")
        };

        let mut ports = Vec::new();
        if !allowed_on_client_port.is_empty() {
            ports.push(ETCD_CLIENT);
        }
        if !allowed_on_peer_port.is_empty() {
            ports.push(ETCD_PEER);
        }
        Ok(EtcdExposure::Open { ports, clients })
    }

    /// The outside addresses that `ruleset` certainly lets connect to a TCP port of this node.
    fn allowed_to_connect(&self, ruleset: &Ruleset, port: u16) -> FactResult<Ranges> {
        let port_range = (port, port);
        let flow = self.builder.build_flow(
            Direction::In,
            self.node_address.family(),
            (TCP, Some(port_range)),
            FlowEnd::via_interface(self.node_interface, self.addresses.clone()),
            FlowEnd::local([self.node_address]),
        );
        let budget = StepBudget::default();
        let result = ruleset.evaluate(&flow, &budget).map_err(FactError::new)?;
        result
            .certainly_passing(CLIENT_ADDRESS_FIELD, &budget)
            .map_err(FactError::new)
    }

    /// Whether `addresses` are more than half of all the outside addresses.
    fn is_majority(&self, addresses: &Ranges) -> bool {
        addresses.size() > self.addresses.size() / 2
    }
}
