//! Renders every node of a kubeadm cluster from one file.
//!
//! The stable interfaces are the commands and the stored formats.

mod agents;
mod bundles;
mod cli;
mod cluster;
mod commands;
mod deliver;
mod import;
mod interrupted;
mod limits;
mod lock;
mod plan;
mod progress;
mod project;
mod render;
mod secrets;
mod source;

pub use cli::main;

#[cfg(fuzzing)]
pub use import::fuzz as fuzz_import;
