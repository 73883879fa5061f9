//! Writes a `TrafficRule` in the syntax of nftables, iptables, ufw and firewalld.
//!
//! A `TrafficRule` is one of joinwright's firewall rules. It matches either the requests from a subnet of clients to a
//! subnet of servers, or the replies to them.
//!
//! The agent finds and removes its rules by this text, so a change to it would orphan the rules that hosts have.

use ipnet::IpNet;
use joinwright_common::sha256_hex;
use joinwright_model::net::Family;

use super::flow::Direction;
use super::placement::RulePosition;
use super::traffic_rule::{RULE_COMMENT, TrafficRule, TrafficRuleKind, format_subnet};

/// How many hexadecimal digits of a digest go into the comment of an nftables rule.
const COMMENT_DIGEST_LENGTH: usize = 12;

impl TrafficRule {
    /// The rule in nft's syntax, without its table and chain.
    pub fn to_nft(&self) -> String {
        format!("{} accept comment \"{}\"", self.nft_matches(), self.nft_comment())
    }

    /// The comment of the rule in nftables. nft can only delete a rule by its handle, and the digest in this comment
    /// shows which of joinwright's rules a handle belongs to.
    pub fn nft_comment(&self) -> String {
        let digest = sha256_hex(self.nft_matches().as_bytes());
        format!("{RULE_COMMENT} {}", &digest[..COMMENT_DIGEST_LENGTH])
    }

    fn nft_matches(&self) -> String {
        let header = if self.family == Family::V4 { "ip" } else { "ip6" };
        let mut matches = Vec::new();
        if let Some(source) = self.source() {
            matches.push(format!("{header} saddr {}", format_subnet(source)));
        }
        if let Some(destination) = self.destination() {
            matches.push(format!("{header} daddr {}", format_subnet(destination)));
        }
        if let Some(protocol) = self.protocol_name() {
            matches.push(match self.format_ports('-') {
                Some(ports) if self.kind == TrafficRuleKind::AllowDnatRequests => {
                    format!("meta l4proto {protocol} ct status dnat ct original proto-dst {ports}")
                }
                Some(ports) => format!("{protocol} {} {ports}", self.port_keyword()),
                None => format!("meta l4proto {protocol}"),
            });
        }
        if self.is_for_replies() {
            matches.push("ct state established".to_owned());
        }
        matches.join(" ")
    }

    /// The word by which nft and iptables match the servers' port in the rule's packets.
    fn port_keyword(&self) -> &'static str {
        if self.is_for_replies() { "sport" } else { "dport" }
    }

    /// The arguments for iptables that follow the chain's name.
    pub fn to_iptables(&self) -> String {
        let mut arguments = Vec::new();
        if let Some(source) = self.source() {
            arguments.push(format!("-s {source}"));
        }
        if let Some(destination) = self.destination() {
            arguments.push(format!("-d {destination}"));
        }
        if let Some(protocol) = self.protocol_name() {
            arguments.push(format!("-p {protocol}"));
        }
        if let Some(ports) = self.format_ports(':') {
            arguments.push(match self.kind {
                TrafficRuleKind::AllowDnatRequests => format!("-m conntrack --ctstate DNAT --ctorigdstport {ports}"),
                _ => format!("--{} {ports}", self.port_keyword()),
            });
        }
        if self.is_for_replies() {
            arguments.push("-m conntrack --ctstate ESTABLISHED".to_owned());
        }
        arguments.push(format!("-m comment --comment {RULE_COMMENT} -j ACCEPT"));
        arguments.join(" ")
    }

    /// The arguments that follow `ufw allow`, or `None` if ufw cannot express the rule. ufw knows few protocols, and
    /// lets replies through by itself.
    pub fn to_ufw(&self) -> Option<String> {
        if self.kind != TrafficRuleKind::AllowRequests || self.direction == Direction::Loopback {
            return None;
        }
        // A protocol without ports is one that ufw may not know, such as IP in IP.
        if self.protocol.is_some() != self.ports.is_some() {
            return None;
        }

        let mut arguments = Vec::new();
        if self.direction == Direction::Out {
            arguments.push("out".to_owned());
        }
        if let Some(protocol) = self.protocol_name() {
            arguments.push(format!("proto {protocol}"));
        }
        arguments.push(format!("from {}", format_subnet_or(self.clients, "any")));
        arguments.push(format!("to {}", format_subnet_or(self.servers, "any")));
        if let Some(ports) = self.format_ports(':') {
            arguments.push(format!("port {ports}"));
        }
        arguments.push(format!("comment {RULE_COMMENT}"));
        Some(arguments.join(" "))
    }

    /// Whether ufw has this rule with joinwright's comment. `user_rules` is the text of ufw's `user.rules`.
    pub fn is_in_ufw(&self, user_rules: &str) -> bool {
        self.ufw_tuples(user_rules).any(has_joinwright_comment)
    }

    /// Whether the administrator has a ufw rule for exactly the same traffic. Adding this rule would then overwrite the
    /// administrator's. `user_rules` is the text of ufw's `user.rules`.
    pub fn conflicts_with_ufw_rule(&self, user_rules: &str) -> bool {
        self.ufw_tuples(user_rules).any(|tuple| !has_joinwright_comment(tuple))
    }

    /// The `### tuple` lines, in which ufw records its rules, that are for exactly this rule's traffic.
    fn ufw_tuples<'a>(&self, user_rules: &'a str) -> impl Iterator<Item = &'a str> {
        let any_address = if self.family == Family::V4 { "0.0.0.0/0" } else { "::/0" };
        let protocol = self.protocol_name().unwrap_or("any".into());
        let ports = self.format_ports(':').unwrap_or("any".into());
        let servers = format_subnet_or(self.servers, any_address);
        let clients = format_subnet_or(self.clients, any_address);
        // A tuple has the protocol, the destination's port and address, and the source's port and address.
        let traffic = format!(" {protocol} {ports} {servers} any {clients} ");

        user_rules
            .lines()
            .filter(move |line| line.starts_with("### tuple") && line.contains(&traffic))
    }

    /// The option for `firewall-cmd`, without its `--add-` or `--remove-`. `None` if firewalld cannot express the rule.
    pub fn to_firewalld(&self, position: &RulePosition) -> Option<String> {
        if self.servers.is_some() || self.is_for_replies() {
            return None;
        }
        let source = self.clients?;
        match self.direction {
            Direction::In => self.firewalld_rich_rule(source, position),
            // A zone's rules do not cover forwarding, and a new policy needs a reload. The only way left is to make the
            // clients a source of the zone `trusted`.
            Direction::Forward => Some(format!("source={source}")),
            Direction::Out | Direction::Loopback => None,
        }
    }

    fn firewalld_rich_rule(&self, source: IpNet, position: &RulePosition) -> Option<String> {
        // firewalld runs rich rules in the order of their priorities, which are 16-bit numbers.
        let priority = if *position == RulePosition::Last {
            i16::MAX
        } else {
            i16::MIN
        };
        let family = self.family.as_str().to_lowercase();
        let source = format_subnet(source);
        let protocol = self.protocol_name()?;
        let traffic = match self.format_ports('-') {
            Some(ports) => format!("port port={ports} protocol={protocol}"),
            None => format!("protocol value={protocol}"),
        };
        let action = if self.kind == TrafficRuleKind::RejectRequests {
            "reject"
        } else {
            "accept"
        };
        Some(format!(
            "rich-rule=rule priority={priority} family={family} source address={source} {traffic} {action}"
        ))
    }
}

fn format_subnet_or(subnet: Option<IpNet>, default: &str) -> String {
    subnet.map_or(default.to_owned(), format_subnet)
}

/// Whether a `### tuple` line of ufw's ends in joinwright's comment, which ufw stores in hexadecimal.
fn has_joinwright_comment(tuple: &str) -> bool {
    tuple.ends_with(&format!("comment={}", hex::encode(RULE_COMMENT)))
}
