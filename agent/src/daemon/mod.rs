//! The agent's systemd service. It runs the checks on a schedule, and answers the other nodes' agents.
//!
//! It only reports problems, and never changes its host.

/// Approves the kubelets' requests for serving certificates.
mod approver;
/// Runs the checks on a thread of their own, and publishes the results.
mod checker;
/// Starts the other parts, reloads the bundle, and handles signals.
mod main_loop;
/// Serves /metrics and /healthz.
mod metrics;
/// Answers the other agents and `joinwright status`.
pub mod server;

pub use main_loop::{Options, run};
