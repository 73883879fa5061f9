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

/// What the integration test `firewall_against_kernel` needs.
#[cfg(feature = "lab")]
#[doc(hidden)]
pub mod test_support {
    pub use crate::firewall::evaluate::flow_result::StoppedPackets;
    pub use crate::firewall::rules::budget::StepBudget;
    pub use crate::firewall::rules::flow::{CLIENT_PORT, Direction, Flow, PacketRanges};
    pub use crate::firewall::rules::packet_set::PacketSet;
    pub use crate::firewall::rules::ranges::{Ranges, address_to_number};
    pub use crate::firewall::rules::ruleset::{Ruleset, TCP, UDP};
    pub use crate::firewall::system::live_rules::read_live_rules;
    pub use crate::host::block_on;
}

#[cfg(fuzzing)]
pub fn fuzz_log(bytes: &[u8]) {
    if let Ok(mut scanner) = diagnose::Scanner::new() {
        drop(scanner.read(bytes).map(|()| scanner.finish()));
    }
}
