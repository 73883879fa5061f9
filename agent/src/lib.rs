//! Installs a node's bundle, and checks that the host can join its cluster.
//!
//! The stable interfaces are the commands and the stored formats.

#[macro_use]
mod checks;

mod apply;
mod bootstrap;
mod bundle;
mod cli;
mod commands;
mod diagnose;
mod expected;
mod facts;
mod leave;
mod membership;
mod packages;
mod pass;
mod peer;
mod progress;
mod rules;
mod server;
mod service;
mod snapshot;
mod state;
mod stored;
mod survey;
mod system;
mod vetoes;

pub use cli::main;

#[cfg(fuzzing)]
pub fn fuzz_log(bytes: &[u8]) {
    if let Ok(mut scanner) = diagnose::Scanner::new() {
        drop(scanner.read(bytes).map(|()| scanner.finish()));
    }
}
