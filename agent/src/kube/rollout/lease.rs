//! Reads and writes the Lease. Its annotation holds the [`Rollout`].

use std::collections::BTreeMap;

use joinwright_model::join;
use joinwright_model::plan::{ClusterNode, Plan};
use serde_json::{Value as Json, json};
use time::OffsetDateTime;

use super::state::{LEASE_SECONDS, NodeHealth, Rollout, TurnReply, TurnRequest};
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::api::nodes::node_path;
use crate::kube::api::request::get_object;
use crate::kube::drain::is_cordoned_by_converge;
use crate::kube::objects::Node;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NAME: &str = "joinwright-converge";
const ANNOTATION: &str = "joinwright/rollout";
/// How often a request starts again, because another control plane has written the Lease in between.
const MAX_CONFLICTS: usize = 10;

/// Answers a request of the node `caller`, and stores what changes. `plan` is this control plane's.
pub async fn handle_request(
    client: &HttpClient,
    plan: &Plan,
    pool_node_count: usize,
    caller: &ClusterNode,
    request: &TurnRequest,
) -> Result<TurnReply, RequestError> {
    let path = format!("{LEASES}/{NAME}");
    for _ in 0..MAX_CONFLICTS {
        let lease = get_object(client, &path).await?;
        let stored = lease.as_ref().map_or(Ok(Rollout::default()), parse)?;
        let now = OffsetDateTime::now_utc().unix_timestamp();
        let mut health = BTreeMap::new();
        for name in stored.nodes_to_look_at(now) {
            health.insert(name.clone(), get_health(client, plan, name).await?);
        }

        let mut rollout = stored.clone();
        let reply = rollout.handle(plan, pool_node_count, caller, request, &health, now);
        if rollout == stored {
            return Ok(reply);
        }
        let mut object = json!({
            "metadata": {"name": NAME, "annotations": {ANNOTATION: json!(rollout).to_string()}},
            "spec": {"holderIdentity": join(rollout.holders(), ","), "leaseDurationSeconds": LEASE_SECONDS},
        });
        let response = match lease {
            Some(lease) => {
                object["metadata"]["resourceVersion"] = lease["metadata"]["resourceVersion"].clone();
                client.patch(&path, &object).await?
            }
            None => client.post(LEASES, &object).await?,
        };
        if response.status != 409 {
            return response.json::<Json>().map(|_| reply);
        }
    }
    Err(RequestError::Other(format!("others keep changing the Lease {NAME}")))
}

fn parse(lease: &Json) -> Result<Rollout, RequestError> {
    let text = lease["metadata"]["annotations"][ANNOTATION].as_str().unwrap_or("{}");
    serde_json::from_str(text)
        .map_err(|_| RequestError::Other(format!("the Lease kube-system/{NAME} is damaged. Delete it")))
}

/// Judges a node by its Node. A host that only runs etcd has none, and is left to the check of etcd's quorum.
async fn get_health(client: &HttpClient, plan: &Plan, name: &str) -> Result<NodeHealth, RequestError> {
    if plan.find_node(name).is_some_and(|node| !node.roles.runs_kubelet()) {
        return Ok(NodeHealth::InService);
    }
    Ok(match get_object(client, &node_path(name)).await? {
        None => NodeHealth::Removed,
        Some(node) if Node::from_json(name, &node).ready && !is_cordoned_by_converge(&node) => NodeHealth::InService,
        Some(_) => NodeHealth::OutOfService,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::stored_samples::assert_nothing_is_lost;

    #[test]
    fn a_stored_lease_is_read_whole() {
        let lease: Json = serde_json::from_str(include_str!("../../../tests/stored/rollout-1.json")).unwrap();
        let stored = lease["metadata"]["annotations"][ANNOTATION].as_str().unwrap();
        assert_nothing_is_lost(stored.as_bytes(), &parse(&lease).unwrap());
    }
}
