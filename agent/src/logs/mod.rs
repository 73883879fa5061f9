//! Finds in a component's own log why it failed. Nothing here knows particular faults, so it also works for messages
//! that nobody has seen before.

/// Reads the log of a container.
pub mod container;
/// What a component said when it failed, ready to be shown.
mod failure;
/// Picks the message with which a process ended.
mod fatal;
/// Reads a unit's entries from the journal.
pub mod journal;
/// Collects the errors that the running kubelet has logged lately.
pub mod kubelet;
/// Parses one line, in any of the components' formats.
mod line;
/// Finds the settings that a message mentions.
mod mentions;
/// Hides secrets in a message, and shortens it.
pub mod quote;
/// Finds the failed runs of a systemd unit.
pub mod unit;

pub use failure::{Failure, is_connection_error};
pub use fatal::{FatalMessage, FatalMessageFinder};
pub use line::{LogLine, Severity};
pub use quote::{has_secret, quote};
