//! Checks of the host's resources and basic services.

mod clock;
mod cpus;
mod discovery;
mod disk;
mod memory;
mod programs;
mod selinux;

pub const CHECKS: &[super::Check] = &[
    discovery::CHECK,
    cpus::CHECK,
    memory::CHECK,
    disk::CHECK,
    programs::CHECK,
    clock::CHECK,
    selinux::CHECK,
];
