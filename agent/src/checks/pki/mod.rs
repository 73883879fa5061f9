//! Checks of the certificates and keys on this host.

mod chain;
mod common;
mod keys;
mod modes;
mod names;
#[cfg(test)]
pub mod samples;
mod unneeded;
mod usages;
mod validity;

pub const CHECKS: &[super::Check] = &[
    validity::CHECK,
    names::CHECK,
    usages::CHECK,
    keys::CHECK,
    chain::CHECK,
    modes::CHECK,
    unneeded::CHECK,
];
