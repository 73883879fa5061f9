//! The names, formats and tables that the provisioner and the agent share. This crate does no I/O.
//!
//! It is internal to joinwright. The stable interfaces are the commands and the stored formats.

/// Macros that define types which are parsed from text and stored as text.
#[macro_use]
mod macros;

/// node.json, the manifest of a bundle (the files that are rendered for one node).
pub mod bundle;
/// The supported CNI plugins and their encapsulations.
pub mod cni;
/// Reads etcd's flags, environment variables and config file, and finds mistakes in them.
pub mod etcd;
/// Finds and replaces joinwright's block in /etc/hosts.
pub mod hosts;
/// The settings that cannot be changed once a node has joined.
pub mod immutable;
/// The error for a value that fails validation.
mod invalid;
/// The sysctls and kernel modules that a node needs.
pub mod kernel;
/// Node labels and taints.
pub mod labels;
/// DNS, node and cluster names, node roles, and etcd modes.
pub mod names;
/// IP addresses, subnets, endpoints and etcd URLs.
pub mod net;
/// The repositories from which the agent installs packages.
pub mod packages;
/// The paths of the files that joinwright installs or reads on a host.
pub mod paths;
/// The desired state of one node, as stored in node.json.
pub mod plan;
/// Pools of workers, which enrol instead of being listed in the cluster file.
pub mod pool;
/// Well-known port numbers. They are not in `ports`, because `net` needs them too.
mod port_numbers;
/// The table of a cluster's ports, and of the hosts that listen on and connect to each.
pub mod ports;
/// The names of kubeadm's preflight checks, and those that it is told to ignore.
pub mod preflight;
/// The results of the checks, and the request that fetches them from an agent.
pub mod report;
/// Reads a container's command, environment and mounts from a static pod's manifest.
pub mod static_pod;
/// Parses systemd's unit files and environment files, and quotes values for them.
pub mod systemd;
/// Helpers for wording messages.
mod text;
/// Text together with the file and line that it came from.
pub mod text_file;
/// Validated URLs to download from.
pub mod url;
/// Kubernetes and etcd versions, and what differs between kubeadm's releases.
pub mod versions;
/// Flattens a YAML document into a list of values with their line numbers.
mod yaml;

pub use invalid::InvalidValue;
pub use text::{closest_match, did_you_mean_or, join, numbered_steps, pluralise};
