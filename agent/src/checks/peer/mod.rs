//! Checks that need the agents of the other nodes.

mod common;
#[cfg(test)]
mod samples;

checks! {
    agents,
    paths,
    mtu,
    unique,
    clock,
    settings,
}
