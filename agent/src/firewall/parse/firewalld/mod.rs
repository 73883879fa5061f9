//! Works out the rules that firewalld will create from its permanent configuration when it next starts.

/// Arranges the zones and policies into chains.
mod chains;
/// The configuration's files.
mod config;
/// Converts the direct rules, which are raw iptables arguments, to the input of `iptables-restore`.
mod direct;
/// Turns the elements of a zone or policy into rules.
mod elements;

pub use chains::build_table;
pub use config::PermanentConfig;
pub use direct::direct_rules;
