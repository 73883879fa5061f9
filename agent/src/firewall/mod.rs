//! The host's firewall: reads its rules, works out what they let through, and edits them.
//!
//! `parse` turns what nftables, iptables, ufw and firewalld print or store into one `Ruleset`, whose types are in
//! `rules`. `evaluate` passes the traffic that the cluster requires through that ruleset, as the kernel would, and
//! returns the rules that block it. The checks report those rules. The `apply` command then chooses a rule of its own
//! (a `TrafficRule`) to get past each one, tries it on a copy of the ruleset, and adds it through the module `system`.
//!
//! `apply` opens only what a default deny closes, such as a chain's drop policy or a final reject. It never overrides a
//! ban, which is an administrator's rule that drops packets because of the other host's address.

/// Works out what a ruleset does with traffic.
pub mod evaluate;
/// Finds the rules that joinwright added among all those of a ruleset.
pub mod joinwright_rules;
/// Keeps NodePorts as closed as the firewall's input rules say.
pub mod node_port_filter;
/// Parses each firewall's own format.
pub mod parse;
/// The types for rules, traffic and sets of packets.
pub mod rules;
/// Talks to the host's firewall, and records the rules that joinwright added.
pub mod system;
/// Rulesets and flows that the unit tests share.
#[cfg(test)]
mod test_fixtures;
