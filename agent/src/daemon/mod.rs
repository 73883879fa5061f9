//! The systemd service: it runs the checks on a schedule, and answers the other agents.

pub mod checker;
pub mod metrics;
pub mod server;
