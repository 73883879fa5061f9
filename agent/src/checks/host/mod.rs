//! Checks of the host's resources and basic services.

checks! {
    discovery,
    cpus,
    memory,
    disk,
    programs,
    clock,
    selinux,
}
