//! Reads and changes the firewall of this host.

pub mod iptables;
pub mod ledger;
pub mod live;
pub mod netfilter;
pub mod nft_includes;
