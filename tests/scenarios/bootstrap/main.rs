//! `bootstrap`, on clusters that each test sets up for itself.

mod one_cluster;
#[cfg(feature = "full")]
mod orders;
#[cfg(feature = "full")]
mod power_cuts;
mod refusals;
mod routed_network;
mod two_nodes;
