//! Checks of this host's name, addresses and machine-id, and that no other host has the same.

mod common;

checks! {
    hostname,
    renaming,
    address,
    machine_id,
    resolution,
    unique,
    lease,
    clone,
}
