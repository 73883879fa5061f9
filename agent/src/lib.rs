//! Installs a node's bundle, joins the node to its cluster, and checks the host before and after the join.
//!
//! A *bundle* is the set of files that the provisioner, `joinwright`, renders for one node.
//!
//! The stable interfaces are the commands and the stored formats.
//!
//! Each layer uses only the layers below it:
//!
//! | Layer | Modules |
//! |---|---|
//! | Commands | `cli` |
//! | Changing a running node | `converge` |
//! | Procedures and the service | `bootstrap`, `daemon`, `reset`, `support` |
//! | Changing the host, and reading logs | `apply`, `diagnose`, `restore` |
//! | Checks | `checks` |
//! | The actual and the expected state | `facts` |
//! | A host's own part in a pool | `pool` |
//! | The other nodes' agents | `peer` |
//! | The agent's own records | `state` |
//! | The systems that make up a cluster | `etcd`, `firewall`, `keepalived`, `kube` |
//! | Their logs | `logs` |
//! | Basics | `bundle`, `retry`, `host` |
//!
//! To follow a join from start to end, begin in `bootstrap/stages.rs`. For a short check, see `checks/kernel/swap.rs`.

/// The checks, one in each file. It is declared first, so that other modules' tests can use its macro `given!`.
#[macro_use]
mod checks;

/// Makes the host's files, settings, packages and firewall agree with a bundle, and can undo that.
mod apply;
/// Takes a host from a bundle to a joined node: `apply`, then etcd, then kubeadm.
mod bootstrap;
/// Loads and verifies a bundle.
mod bundle;
/// The command line, with one module for each command.
mod cli;
/// Brings a bundle into effect on a joined node: settings, upgrades and certificates.
mod converge;
/// The systemd service: it repeats the checks, serves their results, and answers the other agents.
mod daemon;
/// Finds known failures in the logs of kubeadm, the kubelet, etcd and the container runtime.
mod diagnose;
/// Queries etcd, changes its membership, and reads its data directory and snapshots.
mod etcd;
/// Read-only information about this host and its cluster.
mod facts;
/// Parses and evaluates firewall rules, and runs the firewall's commands.
mod firewall;
/// The operating system: files, programs, systemd, the network and the container runtime.
mod host;
/// keepalived's files, with which the control planes hold the virtual address.
mod keepalived;
/// The Kubernetes API, kubeconfigs, and kubeadm's files.
mod kube;
/// Finds in a component's own log why it failed.
mod logs;
/// The protocol that agents speak to each other, and its client.
mod peer;
/// What a host of a pool does for itself: finding its address, and keeping its certificate.
mod pool;
/// Takes a node out of its cluster, for `reset` and `node remove`.
mod reset;
/// Restores etcd from a snapshot.
mod restore;
/// The retry loop.
mod retry;
/// What the agent stores in /var/lib/joinwright, such as the undo log.
mod state;
/// Collects the support bundle.
mod support;

pub use cli::main;

/// What the integration test `firewall_against_kernel` needs.
#[cfg(feature = "lab")]
#[doc(hidden)]
pub mod test_support {
    pub use crate::firewall::evaluate::flow_result::BlockedPackets;
    pub use crate::firewall::rules::budget::StepBudget;
    pub use crate::firewall::rules::flow::{CLIENT_PORT, Direction, Flow, PacketRanges};
    pub use crate::firewall::rules::packet_set::PacketSet;
    pub use crate::firewall::rules::ranges::{Ranges, address_to_number};
    pub use crate::firewall::rules::ruleset::{Ruleset, TCP, UDP};
    pub use crate::firewall::system::live_rules::read_live_rules;
    pub use crate::host::block_on;
}

/// Scans `bytes` as a log. This is the entry point for the fuzzer.
#[cfg(fuzzing)]
pub fn fuzz_log(bytes: &[u8]) {
    if let Ok(mut scanner) = diagnose::Scanner::new() {
        drop(scanner.read(bytes).map(|()| scanner.finish()));
    }
}
