//! Renders every node of a kubeadm cluster from one file.
//!
//! The stable interfaces are the commands and the stored formats.

mod agent_client;
mod cli;
mod config;
mod import;
mod limits;
mod node_list;
mod output;
mod plan;
mod progress;
mod render;
mod state;
mod yaml;

pub use cli::main;

#[cfg(fuzzing)]
pub use import::fuzz as fuzz_import;
