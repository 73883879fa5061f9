//! Installs a node's bundle, and checks that the host can join its cluster.
//!
//! The stable interfaces are the commands and the stored formats.

#[macro_use]
mod checks;

mod apply;
mod bootstrap;
mod bundle;
mod cli;
mod daemon;
mod diagnose;
mod etcd;
mod facts;
mod firewall;
mod host;
mod kube;
mod peer;
mod reset;
mod retry;
mod state;

pub use cli::main;

#[cfg(fuzzing)]
pub fn fuzz_log(bytes: &[u8]) {
    if let Ok(mut scanner) = diagnose::Scanner::new() {
        drop(scanner.read(bytes).map(|()| scanner.finish()));
    }
}
