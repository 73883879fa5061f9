//! Parses systemd's file formats by systemd's own rules, and quotes values for them.

/// Parses the files that `EnvironmentFile=` names.
mod env_file;
/// Collects a service's environment variables.
mod environment;
/// Expands a service's `ExecStart=` into a command line, and finds flags in it.
mod exec_start;
/// Splits values into words, and quotes values for writing.
mod quoting;
/// Parses unit files, and looks up their settings.
mod unit;

pub use env_file::environment_file;
pub use environment::variables;
pub use exec_start::{UNKNOWN, command, flag, partial_command};
pub use quoting::{environment_value, unit_word, words};
pub use unit::{Setting, boolean, last, list, settings, with_specifiers};
