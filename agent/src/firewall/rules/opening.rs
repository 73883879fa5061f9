//! A rule that lets some of the cluster's traffic through, as each firewall spells it.

use std::fmt;

use ipnet::IpNet;
use joinwright_model::net::{Family, overlap};
use serde::{Deserialize, Serialize};

use super::flow::{Direction, Region};
use super::packet_set::PacketSet;
use super::ranges::Ranges;
use super::ruleset::{Action, Key, Rule, Step, TCP, Test, UDP, state};
use super::site::Position;

/// Marks our rules, wherever a rule can have a comment.
pub const COMMENT: &str = "joinwright";

/// It is stored, so a new field needs a default. `None` matches anything.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opening {
    pub way: Direction,
    pub family: Family,
    pub protocol: Option<u8>,
    pub ports: Option<(u16, u16)>,
    pub clients: Option<IpNet>,
    pub servers: Option<IpNet>,
    pub part: Part,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    /// Rejects what a wider opening of ours would let through. Only firewalld needs these.
    Exception,
    Requests,
    Replies,
}

fn shown(net: IpNet) -> String {
    if net.prefix_len() == net.max_prefix_len() {
        net.addr().to_string()
    } else {
        net.to_string()
    }
}

impl Opening {
    /// Whether it is about some of the same packets.
    pub fn overlaps(&self, other: &Self) -> bool {
        let meet = |ours: Option<IpNet>, theirs| ours.zip(theirs).is_none_or(|(ours, theirs)| overlap(ours, theirs));
        (self.way, self.family, self.part) == (other.way, other.family, other.part)
            && self
                .protocol
                .zip(other.protocol)
                .is_none_or(|(ours, theirs)| ours == theirs)
            && self
                .ports
                .zip(other.ports)
                .is_none_or(|(ours, theirs)| ours.0 <= theirs.1 && theirs.0 <= ours.1)
            && meet(self.clients, other.clients)
            && meet(self.servers, other.servers)
    }

    /// The packets between its clients and its servers, on any port.
    pub fn addresses(&self) -> PacketSet {
        let end = |net: Option<IpNet>| net.map_or(Ranges::everyone(self.family), |net| Ranges::of_nets([net]));
        PacketSet::of(&Region([
            end(self.clients),
            end(self.servers),
            Ranges::between(0, u128::MAX),
        ]))
    }

    /// The same opening, once for each pair of subnets that the addresses of `set` make up.
    pub fn parts(&self, set: &PacketSet) -> impl Iterator<Item = Self> {
        let subnets = move |addresses: &Ranges| -> Vec<_> {
            addresses
                .subnets(self.family)
                .map(|net| Some(net).filter(|net| net.prefix_len() > 0))
                .collect()
        };
        set.address_pairs().flat_map(move |Region([clients, servers, _])| {
            let servers = subnets(&servers);
            let of_clients = move |clients| {
                servers.clone().into_iter().map(move |servers| Self {
                    clients,
                    servers,
                    ..*self
                })
            };
            subnets(&clients).into_iter().flat_map(of_clients)
        })
    }

    /// Its packets' source and destination, and `s` or `d` for the one that has the port.
    fn ends(&self) -> (Option<IpNet>, Option<IpNet>, char) {
        if self.part == Part::Replies {
            (self.servers, self.clients, 's')
        } else {
            (self.clients, self.servers, 'd')
        }
    }

    fn protocol_name(&self) -> Option<String> {
        self.protocol.map(|number| match number {
            TCP => "tcp".to_owned(),
            UDP => "udp".to_owned(),
            other => other.to_string(),
        })
    }

    fn port_text(&self, separator: char) -> Option<String> {
        self.ports.map(|(first, last)| {
            if first == last {
                first.to_string()
            } else {
                format!("{first}{separator}{last}")
            }
        })
    }

    /// Tells this rule from our others, which nft can only delete by handle.
    pub fn nft_comment(&self) -> String {
        format!(
            "{COMMENT} {}",
            &joinwright_common::sha256_hex(self.nft_match().as_bytes())[..12]
        )
    }

    fn nft_match(&self) -> String {
        let ((source, destination, side), ip) = (self.ends(), if self.family == Family::V4 { "ip" } else { "ip6" });
        spaced([
            source.map(|net| format!("{ip} saddr {}", shown(net))),
            destination.map(|net| format!("{ip} daddr {}", shown(net))),
            self.protocol_name().map(|name| match self.port_text('-') {
                Some(ports) => format!("{name} {side}port {ports}"),
                None => format!("meta l4proto {name}"),
            }),
            (self.part == Part::Replies).then(|| "ct state established".to_owned()),
        ])
    }

    pub fn for_nft(&self) -> String {
        format!("{} accept comment \"{}\"", self.nft_match(), self.nft_comment())
    }

    pub fn for_iptables(&self) -> String {
        let (source, destination, side) = self.ends();
        spaced([
            source.map(|net| format!("-s {net}")),
            destination.map(|net| format!("-d {net}")),
            self.protocol_name().map(|name| format!("-p {name}")),
            self.port_text(':').map(|ports| format!("--{side}port {ports}")),
            (self.part == Part::Replies).then(|| "-m conntrack --ctstate ESTABLISHED".to_owned()),
            Some(format!("-m comment --comment {COMMENT} -j ACCEPT")),
        ])
    }

    /// What follows `allow`. ufw knows few protocols, and lets replies through by itself.
    pub fn for_ufw(&self) -> Option<String> {
        let address = |net: Option<IpNet>| net.map_or("any".to_owned(), shown);
        let fits = self.part == Part::Requests
            && self.way != Direction::Loopback
            && self.protocol.is_some() == self.ports.is_some();
        fits.then(|| {
            spaced([
                (self.way == Direction::Out).then(|| "out".to_owned()),
                self.protocol_name().map(|name| format!("proto {name}")),
                Some(format!("from {} to {}", address(self.clients), address(self.servers))),
                self.port_text(':').map(|ports| format!("port {ports}")),
                Some(format!("comment {COMMENT}")),
            ])
        })
    }

    /// For each rule for exactly this traffic in `rules`, which is ufw's file: whether it is ours.
    fn namesakes_in_ufw(&self, rules: &str) -> Vec<bool> {
        let address = |net: Option<IpNet>| {
            net.map_or(
                if self.family == Family::V4 { "0.0.0.0/0" } else { "::/0" }.into(),
                shown,
            )
        };
        let ports = self.port_text(':').unwrap_or("any".into());
        let protocol = self.protocol_name().unwrap_or("any".into());
        let traffic = format!(
            " {protocol} {ports} {} any {} ",
            address(self.servers),
            address(self.clients)
        );
        let our_comment = format!("comment={}", hex::encode(COMMENT));
        let namesakes = rules
            .lines()
            .filter(|line| line.starts_with("### tuple") && line.contains(&traffic));
        namesakes.map(|line| line.ends_with(&our_comment)).collect()
    }

    /// Whether ufw has someone else's rule for exactly this traffic. It would change that rule.
    pub fn has_namesake_in_ufw(&self, rules: &str) -> bool {
        self.namesakes_in_ufw(rules).contains(&false)
    }

    pub fn is_in_ufw(&self, rules: &str) -> bool {
        self.namesakes_in_ufw(rules).contains(&true)
    }

    /// The option of firewall-cmd, without `--add-` or `--remove-`.
    ///
    /// A zone's rules do not cover forwarding, and a new policy needs a reload. What is left is to trust the source.
    pub fn for_firewalld(&self, position: &Position) -> Option<String> {
        let source = self
            .clients
            .filter(|_| self.servers.is_none() && self.part != Part::Replies)?;
        if self.way == Direction::Forward {
            return Some(format!("source={source}"));
        }
        let (family, protocol) = (self.family.as_str().to_lowercase(), self.protocol_name()?);
        let traffic = self
            .port_text('-')
            .map_or(format!("protocol value={protocol}"), |ports| {
                format!("port port={ports} protocol={protocol}")
            });
        let action = if self.part == Part::Exception {
            "reject"
        } else {
            "accept"
        };
        let priority = if *position == Position::Last {
            i16::MAX
        } else {
            i16::MIN
        };
        (self.way == Direction::In).then(|| {
            format!(
                "rich-rule=rule priority={priority} family={family} source address={} {traffic} {action}",
                shown(source)
            )
        })
    }

    /// To see what it would change, before it is made.
    pub fn as_rule(&self) -> Rule {
        let (source, destination, side) = self.ends();
        let port = if side == 's' {
            Key::SourcePort
        } else {
            Key::DestinationPort
        };
        let tests = [
            Some(Test::family(self.family)),
            source.map(|net| Key::Source.within(Ranges::of_nets([net]))),
            destination.map(|net| Key::Destination.within(Ranges::of_nets([net]))),
            self.protocol.map(|number| Key::Protocol.is(number)),
            self.ports
                .map(|(first, last)| port.within(Ranges::between(first.into(), last.into()))),
            (self.part == Part::Replies).then(|| Key::State.is(state::ESTABLISHED)),
        ];
        Rule {
            steps: tests
                .into_iter()
                .flatten()
                .map(Step::Test)
                .chain([Step::Do(Action::Accept)])
                .collect(),
            is_ours: true,
            ..Rule::default()
        }
    }
}

fn spaced<const N: usize>(parts: [Option<String>; N]) -> String {
    joinwright_model::join(parts.into_iter().flatten(), " ")
}

impl fmt::Display for Opening {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traffic = match (self.port_text('-'), self.protocol_name()) {
            (Some(ports), Some(name)) => format!("{ports}/{name}"),
            (None, Some(number)) => format!("IP protocol {number}"),
            (_, None) => "forwarding".to_owned(),
        };
        let lead = match self.part {
            Part::Exception => Some("a rule that blocks".to_owned()),
            Part::Requests => None,
            Part::Replies => Some("replies to".to_owned()),
        };
        let end = |word: &str, net: Option<IpNet>| net.map(|net| format!("{word} {}", shown(net)));
        formatter.write_str(&spaced([
            lead,
            Some(traffic),
            end("from", self.clients),
            end("to", self.servers),
        ]))
    }
}
