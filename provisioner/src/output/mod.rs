//! Writes the output folder: each node's bundle, its archive, its cloud-init seed, and the Ansible inventory.

pub mod artifacts;
pub mod interrupted;
pub mod update;
