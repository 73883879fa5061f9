//! Asks a control plane whether this node of a pool is still enrolled.

use super::{FactError, FactResult, Facts};
use crate::peer::enrolment::IS_ENROLLED_ROUTE;
use crate::retry::RetryError;

/// Returns the control plane's refusal, or `None` if the node is enrolled.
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
