//! Parses each firewall's own format into one `Ruleset`.

pub mod firewalld;
pub mod ipset;
pub mod iptables;
pub mod nft;
pub mod nft_file;
pub mod ufw;
mod values;
