//! Checks of this host's name, addresses and machine-id, and that no other host has the same.

mod address;
mod clone;
mod common;
mod hostname;
mod lease;
mod machine_id;
mod renaming;
mod resolution;
mod unique;

pub const CHECKS: &[super::Check] = &[
    hostname::CHECK,
    renaming::CHECK,
    address::CHECK,
    machine_id::CHECK,
    resolution::CHECK,
    unique::CHECK,
    lease::CHECK,
    clone::CHECK,
];
