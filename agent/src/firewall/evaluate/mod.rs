//! Works out what a ruleset does with traffic.

pub mod ban;
mod hooks;
pub mod naming;
pub mod need;
pub mod outcome;
mod traffic_bans;
mod traversal;
