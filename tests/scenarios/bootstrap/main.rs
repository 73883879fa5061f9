//! Clusters made by `bootstrap` alone, and kept by the service.

mod formation;
mod joining;
mod leaving;
#[cfg(feature = "full")]
mod orders;
#[cfg(feature = "full")]
mod power_cuts;
mod service;
mod two_nodes;
