//! Predicts whether the forwarding and bridge sysctls are on after a boot, or after `sysctl --system`.
//!
//! The configuration is replayed as the real loaders (systemd-sysctl and procps's `sysctl`) would write it to the
//! kernel. That also shows which line is responsible for each value. Nothing here reads from the host.

/// All of a host's sysctl configuration, and the order in which it is loaded.
mod config;
/// The names of sysctls.
mod keys;
/// One line of a sysctl file.
mod line;
/// A model of the kernel's values, and of what writing a line does to them.
mod values;

pub use config::{SysctlConfig, SysctlFile};
pub use keys::{IP_FORWARD, dotted_name, forwarding_keys, to_proc_sys_path};
pub use line::SysctlLine;
pub use values::SysctlValues;
