//! Checks that need the agents of the other nodes.

mod common;
#[cfg(test)]
mod samples;

// Declares these modules, each with one check, and lists their checks in `CHECKS`.
checks! {
    agents,
    paths,
    mtu,
    unique,
    clock,
    settings,
}
