//! The host's firewall, and what the cluster needs of it.

pub mod at_boot;
pub mod needs;
pub mod now;

use joinwright_model::cni::CniName;

use super::{Fact, FactError, Facts};
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::need::{Need, Obstacle};
use crate::firewall::rules::ruleset::{Backend, Origin, Ruleset};

impl Facts {
    /// Trying out nftables.service's file takes a namespace, which the service's sandbox may not make.
    pub fn may_judge_boot_rules(&self) -> Fact<bool> {
        Ok(!self.is_the_services() || !self.units()?.is("nftables.service", |unit| unit.is_enabled()))
    }

    /// What stands in a need's way, given the accept rules that the CNI will add.
    pub fn obstacles(&self, need: &Need, ruleset: &Ruleset) -> Fact<Vec<Obstacle>> {
        let mut need = need.clone();
        if need.opening.way == Direction::Forward
            && ruleset.tables.iter().any(|table| table.backend != Backend::Nftables)
        {
            let cni = self.expected.cni.map_or(CniName::None, |cni| cni.name);
            let is_live = ruleset.tables.iter().all(|table| table.origin == Origin::Kernel);
            // Calico's accept hangs on marks from the chains that we leave out.
            let is_in_the_rules = is_live && !cni.is_calico() && *self.cni_has_started()?;
            let backend = self
                .iptables_backend()?
                .filter(|_| cni != CniName::None && !is_in_the_rules);
            need.flows.iter_mut().for_each(|flow| flow.cni_backend = backend);
        }
        need.obstacles(ruleset).map_err(FactError::new)
    }
}

pub fn cni_has_started(facts: &Facts) -> Fact<bool> {
    Ok(facts.expected.has_joined() && crate::host::network::cni::installed()?.is_some())
}
