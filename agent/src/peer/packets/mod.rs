//! Sends the test packets of a probe, and watches for them on the receiving host.
//!
//! A probe tests whether one port or IP protocol is open from one node to another.

/// Sends a probe's packets.
mod sender;
/// The raw sockets, header sizes and packet filters that both ends use.
mod socket;
/// Watches for a probe's packets with a raw socket.
mod watcher;

pub use sender::{ProbeAddresses, send_probe};
pub use watcher::PacketWatcher;
