//! Renders every node of a kubeadm cluster from one file.
//!
//! The result for each node is a bundle: a folder with the node's settings (node.json) and the files for its host.
//!
//! `cluster.lock` records what earlier renders decided, as `Cargo.lock` does for builds.
//!
//! Only the commands and the formats of the stored files are stable. This crate's Rust API is not.
//!
//! Each layer uses only the layers below it:
//!
//! | Layer | Modules |
//! |---|---|
//! | Commands | `cli` |
//! | Work that the commands do | `output`, `import`, `admin_access`, `agent_client`, `verify` |
//! | Each node's files | `render` |
//! | Each node's settings | `plan` |
//! | The user's files and manifests | `inputs` |
//! | `cluster.lock`, the secrets and the downloads | `state` |
//! | The validated cluster file | `config` |
//! | YAML | `yaml` |
//! | Helpers | `limits`, `node_list`, `progress`, `runtime` |
//!
//! To follow a render from start to end, begin in `cli/render.rs`.

/// The command line, with one module for each command.
mod cli;

/// The administrator's kubeconfig, and whether the firewalls let this machine in.
mod admin_access;
/// Fetches the reports of the nodes' agents.
mod agent_client;
/// Drafts a cluster file from existing inventories, configs and hosts' files.
mod import;
/// Compares the rendered bundles with the output folder, and writes what differs.
mod output;
/// Proves with pods that the cluster works.
mod verify;

/// Renders the files of each node's bundle.
mod render;

/// Works out each node's settings, which its bundle holds in node.json.
mod plan;

/// Reads the files and the Kubernetes manifests that the cluster file names, and configures the CNI plugin's.
mod inputs;

/// Reads and updates `cluster.lock` and the secrets.
mod state;

/// Parses and validates the cluster file.
mod config;

/// Reads YAML with line numbers for errors, and writes YAML.
mod yaml;

/// The size limits on input.
mod limits;
/// Shortens a list of node names for a message.
mod node_list;
/// Shows a progress bar during slow steps.
mod progress;
/// Runs async code.
mod runtime;

pub use cli::main;

#[cfg(fuzzing)]
pub use import::fuzz as fuzz_import;
