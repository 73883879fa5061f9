//! Tests `joinwright-agent converge`: changed settings, upgrades and renewals on a running cluster.

mod common;
#[cfg(feature = "full")]
mod edits;
#[cfg(feature = "full")]
mod power_cuts;
#[cfg(feature = "full")]
mod renewal;
#[cfg(feature = "full")]
mod settings;
mod two_nodes;
#[cfg(feature = "full")]
mod upgrade;
