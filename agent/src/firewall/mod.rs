//! The host's firewall: reads its rules, works out what they let through, and edits them.

pub mod evaluate;
pub mod ours;
pub mod parse;
pub mod rules;
pub mod system;
