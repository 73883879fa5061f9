//! The commands that other threads send to the thread that runs the checks.

use std::time::Duration;

use crate::bundle::Bundle;

/// What to check against, and how often.
pub struct CheckerConfig {
    pub bundle: Bundle,
    /// The time between runs of the checks.
    pub interval: Duration,
}

/// A command to the thread that runs the checks. Each one starts a run immediately.
pub enum CheckerCommand {
    /// Use this config from now on.
    Configure(Box<CheckerConfig>),
    /// Keep the config, and only start a run.
    CheckNow,
}

impl CheckerCommand {
    /// Returns the new config, if this command has one.
    pub fn into_config(self) -> Option<CheckerConfig> {
        match self {
            Self::Configure(config) => Some(*config),
            Self::CheckNow => None,
        }
    }
}
