//! What a host's firewall does with the cluster's traffic. Each manager's rules are read into one `Ruleset`.

pub mod ban;
pub mod budget;
pub mod firewalld;
pub mod flow;
pub mod ipset;
pub mod iptables;
mod judge;
pub mod kube_proxy;
pub mod naming;
pub mod need;
mod need_bans;
pub mod nft;
pub mod nft_file;
pub mod opening;
pub mod ours;
pub mod outcome;
pub mod packet_set;
pub mod packets;
pub mod ranges;
pub mod ruleset;
pub mod site;
pub mod ufw;
mod walk;
mod words;

#[cfg(test)]
mod tests;
