//! Clusters made by `bootstrap` alone, and kept by the service.

mod absent_peers;
mod edits;
mod formation;
mod joining;
mod leaving;
mod one_cluster;
#[cfg(feature = "full")]
mod orders;
#[cfg(feature = "full")]
mod power_cuts;
mod service;
mod two_nodes;
