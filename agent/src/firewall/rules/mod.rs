//! What a host's firewall does with the cluster's traffic. Each manager's rules are read into one `Ruleset`.

pub mod ban;
pub mod budget;
pub mod flow;
mod judge;
pub mod kube_proxy;
pub mod naming;
pub mod need;
mod need_bans;
pub mod opening;
pub mod ours;
pub mod outcome;
pub mod packet_set;
pub mod packets;
pub mod ranges;
pub mod ruleset;
pub mod site;
mod walk;

#[cfg(test)]
mod tests;
