//! The firewall rules that the host's enabled systemd units will load at the next boot.

use anyhow::{Context, Result};
use joinwright_model::net::Family;

use crate::facts::{FactResult, Facts};
use crate::firewall::evaluate::firewalld_chains::has_egress_zone_chain;
use crate::firewall::node_port_filter;
use crate::firewall::rules::ruleset::{Backend, Ruleset};
use crate::firewall::system::added_rules::mark_recorded_rules;
use crate::firewall::system::boot_rules;
use crate::host::systemd::Unit;

impl Facts {
    /// Whether this process can read the rules for the next boot. The agent's service cannot if nftables.service is
    /// enabled: reading that unit's rules needs a new network namespace, which the service's sandbox forbids.
    pub fn can_read_boot_rules(&self) -> FactResult<bool> {
        if !self.is_read_by_service() {
            return Ok(true);
        }
        Ok(!self.units()?.is_in_state("nftables.service", Unit::is_enabled))
    }

    /// Whether ufw will load its rules at the next boot. Both its unit and ufw itself have to be enabled.
    pub fn ufw_starts_at_boot(&self) -> FactResult<bool> {
        Ok(self.units()?.is_in_state("ufw.service", Unit::is_enabled) && boot_rules::is_ufw_enabled()?)
    }
}

/// Reads the rules of every firewall that is enabled, and marks those that joinwright added.
pub fn read_rules(facts: &Facts) -> FactResult<Ruleset> {
    let units = facts.units()?;
    let iptables_backend = || require_iptables_backend(facts);
    let mut tables = Vec::new();

    if let Some(unit) = units.get("nftables.service")
        && unit.is_enabled()
    {
        let path = boot_rules::find_nftables_file(unit)?;
        tables.extend(boot_rules::read_nftables_file(&path, &facts.links()?.interfaces)?);
    }

    for saved in boot_rules::SAVED_IPTABLES {
        if units.is_in_state(saved.unit, Unit::is_enabled) {
            tables.extend(saved.read(iptables_backend)?);
        }
    }

    if facts.ufw_starts_at_boot()? {
        for &family in Family::ALL {
            tables.extend(boot_rules::read_ufw(iptables_backend()?, family)?);
        }
    }

    if units.is_in_state("firewalld.service", Unit::is_enabled) {
        let runs_with_network_manager = units.is_in_state("NetworkManager.service", Unit::is_active)
            && units.is_in_state("firewalld.service", Unit::is_active);
        // The running rules show firewalld's version much faster than its Python programs would.
        let live_rules = facts.live_firewall_rules();
        let egress_zone_may_accept = live_rules.is_ok_and(|live| live.tables.iter().any(has_egress_zone_chain));
        tables.extend(boot_rules::read_firewalld(
            runs_with_network_manager,
            egress_zone_may_accept,
            iptables_backend,
        )?);
    }

    // A dump of the live rules has this table too.
    tables.retain(|table| table.name != node_port_filter::TABLE);
    let mut ruleset = Ruleset { tables };
    mark_recorded_rules(&mut ruleset);
    Ok(ruleset)
}

/// The backend into which iptables rules are loaded at boot.
fn require_iptables_backend(facts: &Facts) -> Result<Backend> {
    let backend = *facts.iptables_backend()?;
    backend.context("a firewall is enabled that needs iptables, which is not installed")
}
