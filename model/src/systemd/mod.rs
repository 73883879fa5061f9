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

pub use env_file::parse_environment_file;
pub use environment::service_environment;
pub use exec_start::{UNKNOWN_VALUE, find_flag, service_command, service_command_with_unknown_values};
pub use quoting::{quote_environment_value, quote_unit_word, split_words};
pub use unit::{
    Setting, assignments_to_list_key, expand_specifiers, last_setting, last_variable, parse_boolean, parse_ini_settings,
};
