//! Checks for what would make `kubeadm init` or `kubeadm join` itself fail.

mod ca;
mod leftovers;
mod ports_free;
mod token;

pub const CHECKS: &[super::Check] = &[ports_free::CHECK, leftovers::CHECK, token::CHECK, ca::CHECK];
