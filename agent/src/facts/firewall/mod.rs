//! Facts about the host's firewall: its rules, the traffic that the cluster requires, and the rules that block it.

/// The rules that the next boot will load.
pub mod boot;
/// The rules that are in the kernel.
pub mod live;
/// Whether the NodePorts are as closed as the input rules say.
pub mod node_ports;
/// The traffic that the firewall has to let through.
pub mod required_traffic;

use joinwright_model::cni::CniName;

use super::{FactError, FactResult, Facts};
use crate::firewall::evaluate::required_traffic::{BlockingRule, RequiredTraffic};
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::ruleset::{Backend, Ruleset, TableOrigin};
use crate::host::network::cni_files;

impl Facts {
    /// The rules of `ruleset` that block `traffic`, or may block it. It takes into account the accept rules that the
    /// CNI will add to iptables' FORWARD chain.
    pub fn blocking_rules(&self, traffic: &RequiredTraffic, ruleset: &Ruleset) -> FactResult<Vec<BlockingRule>> {
        let mut traffic = traffic.clone();
        let has_iptables_tables = ruleset.tables.iter().any(|table| table.backend != Backend::Nftables);
        if traffic.allow_rule_template.direction == Direction::Forward && has_iptables_tables {
            let cni_backend = self.iptables_backend_of_cni(ruleset)?;
            for flow in &mut traffic.flows {
                flow.iptables_backend_of_cni = cni_backend;
            }
        }
        traffic.blocking_rules(ruleset).map_err(FactError::new)
    }

    /// Returns the iptables backend to which the CNI adds its rules for accepting forwarded packets. Returns `None` if
    /// there is no CNI, or if `ruleset` already contains those rules.
    fn iptables_backend_of_cni(&self, ruleset: &Ruleset) -> FactResult<Option<Backend>> {
        let cni = self.expected.cni.map_or(CniName::None, |cni| cni.name);
        let is_live = ruleset.tables.iter().all(|table| table.origin == TableOrigin::Kernel);
        // Calico's rules always count as unseen, because its accept rule depends on packet marks that are set in chains
        // which the agent does not evaluate.
        let shows_cni_rules = is_live && !cni.is_calico() && *self.cni_has_started()?;

        let default_backend = *self.iptables_backend()?;
        if cni == CniName::None || shows_cni_rules {
            return Ok(None);
        }
        Ok(default_backend)
    }
}

/// Whether the node has joined, and a CNI has installed its configuration there.
pub fn cni_has_started(facts: &Facts) -> FactResult<bool> {
    Ok(facts.expected.has_joined() && cni_files::detect_plugin()?.is_some())
}
