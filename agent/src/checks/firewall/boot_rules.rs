//! Reads the firewall rules that the host will load at its next boot. A failure to read them is kept as a value, so
//! that a check can still evaluate the live rules.

use crate::checks::prelude::*;
use crate::firewall::rules::ruleset::Ruleset;

/// The result of trying to read the rules for the next boot.
pub enum BootRules<'a> {
    Read(&'a Ruleset),
    Unreadable(FactError),
    /// The sandbox of the agent's service keeps it from reading them on this host. That is not reported as a problem,
    /// because the command `joinwright-agent check` can read them.
    Skipped,
}

impl<'a> BootRules<'a> {
    pub fn read(facts: &'a Facts) -> FactResult<Self> {
        if !facts.can_read_boot_rules()? {
            return Ok(Self::Skipped);
        }
        match facts.boot_firewall_rules() {
            Ok(ruleset) => Ok(Self::Read(ruleset)),
            Err(error) => Ok(Self::Unreadable(error)),
        }
    }

    /// The rules, if they were read.
    pub fn ruleset(&self) -> Option<&'a Ruleset> {
        match self {
            Self::Read(ruleset) => Some(ruleset),
            Self::Unreadable(_) | Self::Skipped => None,
        }
    }

    /// A problem with the status `unknown`, if the rules are unreadable.
    pub fn into_problem(self) -> Option<Verdict> {
        match self {
            Self::Unreadable(error) => Some(error.into()),
            Self::Read(_) | Self::Skipped => None,
        }
    }
}
