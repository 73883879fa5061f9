//! Checks that this host's name, addresses and machine-id are correct, and that no other host shares them.

// Declares each module, and lists its check in `CHECKS`.
checks! {
    hostname,
    renaming,
    address,
    machine_id,
    resolution,
    unique,
    lease,
    clone,
    enrolment,
}
