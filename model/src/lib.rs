//! What the provisioner and the agent agree on. Pure: no I/O.
//!
//! Internal to joinwright. The stable interfaces are the commands and the stored formats.

#[macro_use]
mod text;

pub mod bundle;
pub mod cni;
pub mod etcd;
pub mod hosts;
pub mod immutable;
pub mod kernel;
pub mod labels;
pub mod names;
pub mod net;
pub mod packages;
pub mod paths;
pub mod plan;
pub mod ports;
pub mod report;
pub mod static_pod;
pub mod systemd;
pub mod text_file;
pub mod url;
pub mod versions;
mod yaml;

pub use text::{Invalid, closest, count, join, numbered_steps, suggest};
