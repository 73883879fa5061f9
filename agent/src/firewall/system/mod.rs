//! Reads and changes the firewall of this host.

pub mod commands;
pub mod iptables;
pub mod ledger;
pub mod netfilter;
pub mod nft_includes;
