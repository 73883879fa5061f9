//! The Node's labels. A kubelet may set only some itself; a control plane sets the others.

use joinwright_model::join;
use joinwright_model::plan::Labels;
use joinwright_model::report::Phase;

use super::Run;
use crate::facts::{FactError, Facts};
use crate::peer::protocol::LABEL;
use crate::retry::RetryError;

fn wait(unread: FactError) -> RetryError {
    RetryError::Transient(unread.reason)
}

fn lacking(run: &Run<'_>) -> Result<Labels, RetryError> {
    let (facts, plan) = (Facts::new(run.expected(Phase::PostJoin)), run.plan());
    match facts.own_node().map_err(wait)? {
        Ok(Some(node)) if node.addresses.contains(&plan.node.addresses.primary()) => {
            Ok(node.lacking(plan.labels_of(&plan.node)))
        }
        Ok(_) => Err(RetryError::Transient(
            "the kubelet has yet to register this host's Node".to_owned(),
        )),
        Err(trouble) => Err(RetryError::Transient(format!("the Node cannot be read: {trouble}"))),
    }
}

pub fn complete(run: &mut Run<'_>) -> Result<(), RetryError> {
    let before = if run.plan().node.roles.runs_kubelet() {
        lacking(run)?
    } else {
        Labels::new()
    };
    if before.is_empty() {
        return Ok(());
    }
    let facts = Facts::new(run.expected(Phase::PostJoin));
    let (own, others): (Labels, Labels) = before.clone().into_iter().partition(|(key, _)| key.kubelet_may_set());
    if !others.is_empty() {
        facts.expected.control_planes()?.ask::<()>(LABEL, &())?;
    }
    if !own.is_empty() {
        let client = facts.kubelet_client().map_err(wait)?;
        client
            .label_node(&facts.expected.name, &own)
            .map_err(|error| RetryError::Transient(error.to_string()))?;
    }
    let after = lacking(run)?;
    let added: Vec<_> = before.keys().filter(|key| !after.contains_key(key)).collect();
    if !added.is_empty() {
        run.did(format!("labelled the Node with {}", join(added, ", ")));
    }
    match after.is_empty() {
        true => Ok(()),
        false => Err(RetryError::Transient(format!(
            "the control planes do not give it {}. Apply their current bundles",
            join(after.keys(), ", ")
        ))),
    }
}
