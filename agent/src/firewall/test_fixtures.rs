//! Rulesets and flows for the firewall's unit tests. A flow is a set of connections to evaluate.
//!
//! Those tests use rules as real programs write them. `agent/tests/firewall_against_kernel` also checks generated
//! rulesets against the kernel.

use ipnet::IpNet;
use joinwright_model::net::Family;

use super::parse::ipset::Ipsets;
use super::parse::{iptables, nft};
use super::rules::budget::StepBudget;
use super::rules::flow::{Direction, Flow, PacketRanges};
use super::rules::ranges::Ranges;
use super::rules::ruleset::{Backend, Ruleset, TCP, TableOrigin};

/// What `ipset save` prints on a host without ipsets.
pub const NO_IPSETS: &str = "";
/// An empty text listing, for `nft_ruleset`. The rules then have no text.
pub const NO_NFT_TEXT_OUTPUT: &str = "";

/// Parses the output of `iptables-save` and of `ipset save`.
pub fn iptables_ruleset(text: &str, saved_ipsets: &str) -> Ruleset {
    let ipsets = Ipsets::parse(saved_ipsets, text);
    let tables = iptables::parse_tables(text, Backend::IptablesNft, &TableOrigin::Kernel, Family::V4, &ipsets).unwrap();
    Ruleset { tables }
}

/// A ruleset with only iptables' table `filter`, which has these lines.
pub fn filter_table(lines: &str) -> Ruleset {
    iptables_ruleset(&format!("*filter\n{lines}\nCOMMIT"), NO_IPSETS)
}

/// Parses the output of `nft --json list` and of `nft --handle list`.
pub fn nft_ruleset(json: &str, listing: &str) -> Ruleset {
    let tables = nft::parse_tables(json, listing, &TableOrigin::Kernel).unwrap();
    Ruleset { tables }
}

fn addresses(subnet: &str) -> Ranges {
    Ranges::from_subnets([subnet.parse::<IpNet>().unwrap()])
}

/// A TCP connection from 192.0.2.11 to `port` on this host, 192.0.2.21.
pub fn inbound_flow(port: u128) -> Flow {
    let client = addresses("192.0.2.11/32");
    let server = addresses("192.0.2.21/32");
    Flow {
        direction: Direction::In,
        family: Family::V4,
        protocol: TCP,
        ranges: PacketRanges([client, server, Ranges::single(port)]),
        client_interface: "eth0".into(),
        server_interface: String::new(),
        bridges: Vec::new(),
        is_after_dnat: false,
        has_original_ports: false,
        iptables_backend_of_cni: None,
        ignored_chain_prefixes: &[],
    }
}

/// TCP connections from every pod to every pod, on one port.
pub fn flow_between_pods() -> Flow {
    let pods = addresses("10.244.0.0/16");
    Flow {
        direction: Direction::Forward,
        ranges: PacketRanges([pods.clone(), pods, Ranges::single(80)]),
        server_interface: "cni0".into(),
        ..inbound_flow(80)
    }
}

/// A different address in the pod subnet for each `number`.
pub fn pod_address(number: usize) -> String {
    format!("10.244.{}.{}", number / 250, number % 250)
}

/// Describes what happens to `inbound_flow(port)`. The result is one of:
///
/// - `open`
/// - the rule that blocks it, as in `dropped by ...`
/// - `uncertain: `, and the rule whose effect is not known
/// - the evaluation's error
pub fn inbound_verdict(ruleset: &Ruleset, port: u128) -> String {
    let result = match ruleset.evaluate(&inbound_flow(port), &StepBudget::default()) {
        Ok(result) => result,
        Err(error) => return error.to_string(),
    };
    if let Some(blocked) = result.blocked.first() {
        return ruleset.describe_how_blocked(blocked);
    }
    if let Some(blocked) = result.uncertain.first() {
        return format!("uncertain: {}", ruleset.describe_rule(blocked.uncertain_rule.unwrap()));
    }
    "open".to_owned()
}
