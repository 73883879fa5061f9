//! Finds out which nodes are enrolled in pools.

use std::collections::BTreeSet;

use super::{FactError, FactResult, Facts};
use crate::kube::enrolments::Enrolment;
use crate::peer::enrolment::IS_ENROLLED_ROUTE;
use crate::retry::RetryError;

/// Returns the control plane's refusal, or `None` if this node is enrolled.
pub fn ask_control_plane(facts: &Facts) -> FactResult<Option<String>> {
    facts.ensure_host_has_bundle_address()?;
    let control_planes = facts
        .expected
        .control_plane_agents()
        .map_err(|error| FactError::explained_by_check("pki", format!("{error:#}")))?;
    match control_planes.request_any(IS_ENROLLED_ROUTE, &()) {
        Ok(()) => Ok(None),
        Err(RetryError::Fatal(refusal)) => Ok(Some(format!("{refusal:#}"))),
        // The reason has a line for each control plane.
        Err(RetryError::Transient(reason)) => Err(FactError::explained_by_check(
            "peer.agents",
            reason.replace("\n  -", ";"),
        )),
    }
}

pub fn list_enrolled_names(facts: &Facts) -> FactResult<BTreeSet<String>> {
    let names = facts.read_as_admin("the pools' nodes cannot be listed", async |client| {
        Enrolment::list(client, |enrolment| enrolment.node.name.to_string()).await
    })?;
    Ok(names.into_iter().collect())
}
