//! Parses each firewall's own format into the tables of a `Ruleset`.

/// firewalld's permanent configuration, in XML.
pub mod firewalld;
/// The output of `ipset save`.
pub mod ipset;
/// The output of `iptables-save`.
pub mod iptables;
/// The output of `nft --json list`.
pub mod nft;
/// The layout of a file of nftables rules, for editing it.
pub mod nft_file;
/// ufw's files and chains.
pub mod ufw;
/// Numbers, names, ports and addresses, as all of these formats write them.
mod values;
