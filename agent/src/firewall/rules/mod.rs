//! The types that describe a firewall's rules, the traffic to evaluate, and the rules that joinwright adds.

/// The limit on the work of one evaluation.
pub mod budget;
/// The conditions by which a rule matches packets.
pub mod condition;
/// The traffic to evaluate.
pub mod flow;
/// The chains of kube-proxy that the parsers leave out.
pub mod kube_proxy;
/// A rule that joinwright adds.
//@rename allow_rule
pub mod opening;
/// Sets of packets, by client, server and port.
pub mod packet_set;
/// A reference to one rule of a ruleset.
//@rename rule_ref
pub mod packets;
/// Sets of addresses or ports.
pub mod ranges;
/// Tables, chains and rules.
pub mod ruleset;
/// Where in a firewall a rule of joinwright's is.
//@rename placement
pub mod site;
/// Writes a rule of joinwright's in the syntax of each firewall.
mod syntax;
