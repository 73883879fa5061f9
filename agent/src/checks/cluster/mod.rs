//! The live cluster.

mod api;
mod api_server;
mod cni;
mod identity;
mod kubelet;
mod node;
mod nodes;
mod services;

pub const CHECKS: &[super::Check] = &[
    api::CHECK,
    api_server::CHECK,
    identity::CHECK,
    kubelet::CHECK,
    cni::CHECK,
    node::CHECK,
    nodes::CHECK,
    services::CHECK,
];

use super::prelude::*;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;

/// What an endpoint looks like while no API server is behind it. Some clouds' load balancers drop the packets.
fn is_vacant(trouble: &RequestError) -> bool {
    matches!(
        trouble,
        RequestError::Closed
            | RequestError::Silent
            | RequestError::Connection(Reach::Refused | Reach::HostDown | Reach::Filtered)
    )
}

/// A skip for the node that is about to found the cluster, unless one is there already.
pub fn nothing_to_ask(facts: &Facts) -> Fact<Option<Verdict>> {
    let is_first = facts.expected.is_about_to_found() && facts.api()?.as_ref().is_err_and(is_vacant);
    Ok(is_first.then(|| Verdict::skip("this node founds the cluster, so there is none to ask yet")))
}
