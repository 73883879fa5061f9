//! The I/O and cryptography that both the provisioner and the agent need.
//!
//! This crate is internal to joinwright. The stable interfaces are the commands and the stored formats.

/// Packs and unpacks a node's rendered files as a tar.gz in memory.
pub mod archive;
/// Shows the differences between two versions of a file, with secrets hidden.
pub mod diff;
/// Writes files atomically and durably, one at a time or as a batch.
pub mod durable;
/// The programs' exit codes, and errors that carry one.
pub mod exit;
/// Reads, lists and locks files without hanging on them.
pub mod files;
/// The subcommands that generate shell completions and man pages.
pub mod manual;
/// Prints results as text or JSON on stdout, and messages on stderr.
pub mod output;
/// Maps a function over a slice on several threads.
pub mod parallel;
/// Creates certificate authorities, and issues certificates.
pub mod pki;
/// Formats a report of the checks for a terminal.
pub mod report_text;
/// SHA-256 digests.
mod sha256;
/// Parses and inspects X.509 certificates.
pub mod x509;

pub use sha256::sha256_hex;
