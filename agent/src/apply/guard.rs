//! When a bundle must not be applied.

use anyhow::{Result, bail};
use joinwright_model::join;
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::KUBELET_KUBECONFIG;
use joinwright_model::plan::Plan;

use super::Options;
use crate::bundle::Bundle;
use crate::etcd::local::stored_in;
use crate::host::network::links::Links;
use crate::kube::kubeadm::Kubeconfig;

/// What this host is part of already, whichever cluster that is.
pub struct Standing {
    pub kubeconfig: Option<Kubeconfig>,
    pub holds_etcd_data: bool,
}

impl Standing {
    pub fn read(plan: &Plan) -> Result<Self> {
        // Data that cannot be read is data all the same.
        let holds_etcd_data = plan
            .etcd
            .data_dir
            .as_ref()
            .is_some_and(|folder| !matches!(stored_in(folder.as_str()), Ok(None)));
        Ok(Self {
            kubeconfig: Kubeconfig::of_kubelet()?,
            holds_etcd_data,
        })
    }

    pub fn has_joined(&self) -> bool {
        self.kubeconfig.is_some() || self.holds_etcd_data
    }
}

/// No flag overrides this: every file in a bundle is made for that address.
pub fn is_this_host(plan: &Plan) -> Result<()> {
    let (links, address, name) = (Links::read()?, plan.node.addresses.primary(), &plan.node.name);
    if links.find(address).is_some() {
        return Ok(());
    }
    let owner = plan
        .peers
        .iter()
        .find(|peer| links.find(peer.addresses.primary()).is_some());
    let advice = owner.map_or("Check the cluster file.".to_owned(), |peer| {
        format!("This host is {}: use that bundle.", peer.name)
    });
    let own = Some(join(links.describe_addresses(), ", "))
        .filter(|own| !own.is_empty())
        .unwrap_or("no address".to_owned());
    bail!("the bundle is for {name} at {address}, and this host has {own}. {advice} Nothing was changed.")
}

pub fn refusals(bundle: &Bundle, installed: Option<&Bundle>, standing: &Standing) -> Vec<String> {
    let (manifest, plan, mut reasons) = (&bundle.manifest, &bundle.manifest.plan, Vec::new());
    match &standing.kubeconfig {
        Some(kubeconfig) if !kubeconfig.trusts(&plan.kubernetes.ca_hash) => reasons.push(format!(
            "{KUBELET_KUBECONFIG} shows that this host has joined another cluster, at {}; `kubeadm reset` leaves it",
            kubeconfig.server
        )),
        Some(kubeconfig) => reasons.extend(
            (kubeconfig.node_name().filter(|name| name != plan.node.name.as_str())).map(|name| {
                format!(
                    "this host has joined as {name}, and the bundle would rename it to {}",
                    plan.node.name
                )
            }),
        ),
        None => {}
    }
    let is_of_this_cluster = |old: &Bundle| old.manifest.plan.kubernetes.ca_hash == plan.kubernetes.ca_hash;
    if let (Some(folder), Some(planned), false) = (
        &plan.etcd.data_dir,
        &plan.etcd.founding_id,
        installed.is_some_and(is_of_this_cluster),
    ) && plan.etcd.mode == EtcdMode::Systemd
        && let Ok(Some(stored)) = stored_in(folder.as_str()).map(|stored| stored.map(|stored| stored.cluster))
        && stored.to_string() != *planned
    {
        reasons.push(format!(
            "{folder} holds the data of another etcd cluster, {stored}; stop that etcd and move its data aside"
        ));
    }
    let same_node = |old: &&Bundle| {
        old.manifest.plan.kubernetes.ca_hash == plan.kubernetes.ca_hash && old.manifest.plan.node.name == plan.node.name
    };
    if let Some(newer) = installed
        .filter(same_node)
        .filter(|old| old.manifest.generation > manifest.generation)
    {
        let (ours, theirs) = (manifest.generation, newer.manifest.generation);
        reasons.push(format!(
            "the bundle is of generation {ours}, and this host has generation {theirs} already"
        ));
    }
    reasons
}

pub fn refuse(reasons: &[String], options: Options) -> Result<()> {
    if reasons.is_empty() || options.force {
        return Ok(());
    }
    bail!(
        "nothing was changed, because:\n  - {}\nIf that is meant, run `joinwright-agent apply` or `rollback` with --force.",
        reasons.join("\n  - ")
    )
}
