//! The firewall rules that are in the kernel.

use crate::facts::{FactResult, Facts};
use crate::firewall::rules::ruleset::Ruleset;
use crate::firewall::system::added_rules::mark_recorded_rules;
use crate::firewall::system::live_rules::read_live_rules;

/// Reads the live rules, and marks those that joinwright added.
pub fn read_rules(_: &Facts) -> FactResult<Ruleset> {
    // Try twice. Reading takes several commands, and kube-proxy or a reload may replace a table between two of them.
    let mut ruleset = read_live_rules().or_else(|_| read_live_rules())?;
    mark_recorded_rules(&mut ruleset);
    Ok(ruleset)
}
