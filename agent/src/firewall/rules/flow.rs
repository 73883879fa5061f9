//! The traffic that is put to the rules.

use joinwright_model::net::Family;
use serde::{Deserialize, Serialize};

use super::ranges::Ranges;
use super::ruleset::{Backend, Hook, TCP};

/// One of Linux's default range. A rule about a few such ports does not stop a client, which tries another.
pub const CLIENT_PORT: u128 = 49_999;

/// Which way the first packet goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Direction {
    In,
    Out,
    Forward,
    Loopback,
}

/// Every combination of these clients, servers and server ports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Region(pub [Ranges; 3]);

pub const CLIENTS: usize = 0;
pub const SERVERS: usize = 1;
pub const PORTS: usize = 2;

#[derive(Debug, Clone)]
pub struct Flow {
    pub way: Direction,
    pub family: Family,
    pub protocol: u8,
    pub region: Region,
    /// The interface towards each end; empty where that end is this host.
    pub client_interface: String,
    pub server_interface: String,
    /// Those of the two that are bridges, whose frames pass the bridge family's chains too.
    pub bridges: Vec<String>,
    /// kube-proxy has given it a pod's address already.
    pub is_translated: bool,
    /// The CNI will add its own accept rules to this backend's FORWARD chain, so that its policy does not count.
    pub cni_backend: Option<Backend>,
    /// Tables and chains whose names start so are left out.
    pub ignores: &'static [&'static str],
}

/// One packet of a flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leg {
    First,
    Reply,
    Later,
}

/// A hook, and the interfaces that rules see there.
#[derive(Debug, Clone, Copy)]
pub struct Stage<'a> {
    pub hook: Hook,
    pub from: &'a str,
    pub to: &'a str,
}

impl Direction {
    /// The axis of the other host's address. A forwarded packet has two such, and this is the client's.
    pub fn far_axis(self) -> usize {
        if self == Self::Out { SERVERS } else { CLIENTS }
    }
}

impl Flow {
    /// Anything but TCP goes one way: each end of a tunnel sends to the other's port.
    pub fn legs(&self) -> &'static [Leg] {
        if self.protocol == TCP {
            &[Leg::First, Leg::Reply, Leg::Later]
        } else {
            &[Leg::First]
        }
    }

    pub fn stages(&self, leg: Leg) -> Vec<Stage<'_>> {
        use Hook::{Egress, Forward, Ingress, Input, Output, Postrouting, Prerouting};
        let (from, to) = match leg {
            _ if self.way == Direction::Loopback => ("lo", "lo"),
            Leg::Reply => (&*self.server_interface, &*self.client_interface),
            Leg::First | Leg::Later => (&*self.client_interface, &*self.server_interface),
        };
        let stages = |hooks: &[Hook], from, to| hooks.iter().map(|&hook| Stage { hook, from, to }).collect::<Vec<_>>();
        let received = || stages(&[Ingress, Prerouting, Input], from, "");
        let sent = || stages(&[Output, Postrouting, Egress], "", to);
        match (self.way, leg == Leg::Reply) {
            (Direction::In, false) | (Direction::Out, true) => received(),
            (Direction::In, true) | (Direction::Out, false) => sent(),
            (Direction::Loopback, _) => [sent(), received()].concat(),
            (Direction::Forward, is_reply) => {
                let arrival = if self.is_translated && !is_reply {
                    &[][..]
                } else {
                    &[Ingress, Prerouting]
                };
                [
                    stages(arrival, from, ""),
                    stages(&[Forward, Postrouting], from, to),
                    stages(&[Egress], "", to),
                ]
                .concat()
            }
        }
    }
}
