//! The traffic to evaluate against a ruleset, and the netfilter hooks that its packets pass.

use joinwright_model::net::Family;
use serde::{Deserialize, Serialize};

use super::calico;
use super::ranges::Ranges;
use super::ruleset::{Backend, Hook, TCP};

/// The source port that every client is assumed to use. It is in Linux's default range of ephemeral ports.
///
/// One port is enough: a rule about a few such ports does not stop a client, which tries another.
pub const CLIENT_PORT: u128 = 49_999;

/// Which way the first packet of a connection goes, as seen from this host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Direction {
    In,
    Out,
    Forward,
    Loopback,
}

impl Direction {
    /// The index in a `PacketRanges` of the other host's address. A forwarded packet has two other hosts, and this
    /// returns the client's index.
    pub fn remote_address_field(self) -> usize {
        if self == Self::Out {
            SERVER_ADDRESS_FIELD
        } else {
            CLIENT_ADDRESS_FIELD
        }
    }
}

/// Client addresses, server addresses and server ports, in that order: the three fields in which the packets of a
/// flow differ. The value stands for every combination of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PacketRanges(pub [Ranges; 3]);

/// The index of the client addresses in a `PacketRanges`. It is also their level in the tree of a `PacketSet`, which
/// has one level for each field.
pub const CLIENT_ADDRESS_FIELD: usize = 0;
/// The index and the level of the server addresses.
pub const SERVER_ADDRESS_FIELD: usize = 1;
/// The index and the level of the server ports.
pub const SERVER_PORT_FIELD: usize = 2;

/// Connections that take the same path through the host, and so can be evaluated together.
#[derive(Debug, Clone)]
pub struct Flow {
    pub direction: Direction,
    pub family: Family,
    /// The IP protocol number.
    pub protocol: u8,
    pub ranges: PacketRanges,
    /// The interface that leads to the clients. It is empty if this host is the client.
    pub client_interface: String,
    /// The interface that leads to the servers. It is empty if this host is the server.
    pub server_interface: String,
    /// Interfaces that are bridges. Frames on a bridge also pass the chains of nftables' `bridge` family.
    pub bridges: Vec<String>,
    /// Whether kube-proxy has already translated the destination to a pod's address.
    pub is_after_dnat: bool,
    /// Whether the servers' ports were the same before that translation. Otherwise the earlier ports are not known.
    pub has_original_ports: bool,
    /// The iptables backend in which the CNI adds accept rules that the ruleset does not show. The policy of that
    /// backend's FORWARD chain is ignored.
    pub iptables_backend_of_cni: Option<Backend>,
    /// Tables and chains whose names start with one of these are skipped.
    pub ignored_chain_prefixes: &'static [&'static str],
}

/// One of the packets that are evaluated for a connection. For TCP, these are the three of the handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlowPhase {
    /// The client's first packet.
    FirstPacket,
    /// The server's reply.
    Reply,
    /// The client's next packet, which also stands for all later ones.
    LaterPackets,
}

/// A hook that a packet passes, and the interfaces that rules see there. An empty name means that there is none.
#[derive(Debug, Clone, Copy)]
pub struct HookPoint<'a> {
    pub hook: Hook,
    pub in_interface: &'a str,
    pub out_interface: &'a str,
}

/// The name that a `HookPoint` has for a missing interface.
const NO_INTERFACE: &str = "";

fn hook_points<'a>(hooks: &[Hook], in_interface: &'a str, out_interface: &'a str) -> Vec<HookPoint<'a>> {
    let to_point = |&hook| HookPoint {
        hook,
        in_interface,
        out_interface,
    };
    hooks.iter().map(to_point).collect()
}

fn receive_path(interface: &str) -> Vec<HookPoint<'_>> {
    hook_points(&[Hook::Ingress, Hook::Prerouting, Hook::Input], interface, NO_INTERFACE)
}

fn send_path(interface: &str) -> Vec<HookPoint<'_>> {
    hook_points(
        &[Hook::Output, Hook::Postrouting, Hook::Egress],
        NO_INTERFACE,
        interface,
    )
}

/// The hooks that a forwarded packet passes after prerouting.
fn forward_path<'a>(in_interface: &'a str, out_interface: &'a str) -> Vec<HookPoint<'a>> {
    let mut path = hook_points(&[Hook::Forward, Hook::Postrouting], in_interface, out_interface);
    path.extend(hook_points(&[Hook::Egress], NO_INTERFACE, out_interface));
    path
}

impl Flow {
    /// The packets to evaluate for each connection. Any protocol but TCP is evaluated one way only, because a tunnel
    /// has no replies: each end sends to the other's port.
    pub fn phases(&self) -> &'static [FlowPhase] {
        if self.protocol == TCP {
            &[FlowPhase::FirstPacket, FlowPhase::Reply, FlowPhase::LaterPackets]
        } else {
            &[FlowPhase::FirstPacket]
        }
    }

    /// The hooks that the packet of `phase` passes on this host, in order.
    pub fn path(&self, phase: FlowPhase) -> Vec<HookPoint<'_>> {
        let is_reply = phase == FlowPhase::Reply;
        let mut in_interface = self.client_interface.as_str();
        let mut out_interface = self.server_interface.as_str();
        if is_reply {
            std::mem::swap(&mut in_interface, &mut out_interface);
        }

        match self.direction {
            Direction::In if is_reply => send_path(out_interface),
            Direction::In => receive_path(in_interface),
            Direction::Out if is_reply => receive_path(in_interface),
            Direction::Out => send_path(out_interface),
            Direction::Loopback => [send_path("lo"), receive_path("lo")].concat(),
            // The client's packet only has the flow's addresses after DNAT, so the hooks up to prerouting are left out.
            Direction::Forward if self.is_after_dnat && !is_reply => forward_path(in_interface, out_interface),
            Direction::Forward => {
                let arrival = hook_points(&[Hook::Ingress, Hook::Prerouting], in_interface, NO_INTERFACE);
                [arrival, forward_path(in_interface, out_interface)].concat()
            }
        }
    }

    /// Whether the evaluation skips the table or chain with this name.
    pub fn skips_table_or_chain(&self, name: &str) -> bool {
        self.ignored_chain_prefixes.iter().any(|prefix| match *prefix {
            // An owner's chain may well have a name such as `calico_in`.
            calico::TABLE => name == calico::TABLE,
            _ => name.starts_with(prefix),
        })
    }
}
