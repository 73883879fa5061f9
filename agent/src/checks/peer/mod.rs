//! Checks that need the agents of the other nodes.

mod agents;
mod clock;
mod common;
mod mtu;
mod paths;
#[cfg(test)]
mod samples;
mod settings;
mod unique;

pub const CHECKS: &[super::Check] = &[
    agents::CHECK,
    paths::CHECK,
    mtu::CHECK,
    unique::CHECK,
    clock::CHECK,
    settings::CHECK,
];
