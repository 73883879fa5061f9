//! What a host's firewall does with the cluster's traffic. Each manager's rules are read into one `Ruleset`.

pub mod budget;
pub mod flow;
pub mod kube_proxy;
pub mod opening;
pub mod packet_set;
pub mod packets;
pub mod ranges;
pub mod ruleset;
pub mod site;

#[cfg(test)]
mod tests;

pub use super::evaluate::ban; //@moved
pub use super::evaluate::naming; //@moved
pub use super::evaluate::need; //@moved
pub use super::evaluate::outcome; //@moved
pub use super::ours; //@moved
