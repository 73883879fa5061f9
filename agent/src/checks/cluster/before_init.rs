//! Skips checks that need an API server while there is none, because this node has yet to run `kubeadm init`.

use crate::checks::prelude::*;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;

/// Returns a skip if this node is about to run `kubeadm init`, and no API server is behind the endpoint yet.
pub fn skip_before_init(facts: &Facts) -> FactResult<Option<Verdict>> {
    if facts.expected.is_about_to_init() && facts.api_server()?.as_ref().is_err_and(means_no_api_server) {
        let reason = "there is no cluster yet, since this node has still to run `kubeadm init`";
        return Ok(Some(Verdict::skip(reason)));
    }
    Ok(None)
}

/// Whether this error is normal for an endpoint that has no API server behind it. That includes `Filtered` (no answer),
/// because some clouds' load balancers drop packets while they have no backend.
fn means_no_api_server(error: &RequestError) -> bool {
    matches!(
        error,
        RequestError::Closed
            | RequestError::Timeout
            | RequestError::Connection(Reachability::Refused | Reachability::HostDown | Reachability::Filtered)
    )
}
