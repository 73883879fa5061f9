//! Works out the rules that firewalld will make of its permanent configuration when it next starts.

/// Arranges the zones and policies into chains.
mod chains;
/// The configuration's files.
mod config;
/// Converts the direct rules to iptables' form.
mod direct;
/// Turns the elements of a zone or policy into rules.
mod elements;

pub use chains::build_table;
pub use config::PermanentConfig;
pub use direct::direct_rules;
