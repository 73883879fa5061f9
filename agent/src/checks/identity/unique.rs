//! Checks that the Node with this host's name, if there is one, belongs to this host.

use crate::checks::cluster::before_init::skip_before_init;
use crate::checks::prelude::*;
use crate::facts::identity::MachineIds;
use crate::host::network::links::Links;
use crate::host::network::request_error::RequestError;
use crate::kube::objects::Node;

pub const CHECK: Check = Check {
    id: "identity.unique",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "No other machine uses the node's name",
    why: "kubeadm refuses a second host with the same name only while the first is Ready, and no node is Ready before \
          the CNI is installed. Otherwise the two hosts share one Node: its address alternates between them, and their \
          pods disappear.",
    fix: "If this host is a clone, give it its own name, address and machine-id. If it was reinstalled, run \
          `joinwright-agent bootstrap BUNDLE` on it, which takes over the old Node. If it replaces a machine that is \
          gone for good and you run `kubeadm join` by hand, first run `kubectl delete node NAME`.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::ApiEndpointIsKnown],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    let name = &expected.name;
    if !expected.has_bundle() && !expected.has_joined() {
        return Ok(Verdict::skip("before the join, Nodes can be read only with a bundle"));
    }
    if let Some(skip) = skip_before_init(facts)? {
        return Ok(skip);
    }

    match facts.own_node()? {
        Ok(Some(node)) => check_node_owner(facts, node),
        Ok(None) if expected.has_joined() => {
            let summary = format!("this host has joined as {name}, but the cluster has no such Node");
            let advice = "If it has only just joined, check again. Otherwise read `journalctl -u kubelet`. If the Node \
                          was deleted, restart the kubelet, which registers it again.";
            let verdict = Verdict::fail(summary, advice).retryable();
            Ok(verdict.explained_by_check("identity.enrolment"))
        }
        Ok(None) => Ok(Verdict::pass(format!("the cluster has no Node {name} yet"))),
        Err(error) => {
            let is_denied = matches!(error, RequestError::Status(401 | 403, _));
            // Before the join, a refusal points to the token. Otherwise the likely cause is an expired certificate.
            let explained_by_check = if is_denied && !expected.has_joined() {
                "join.token"
            } else {
                "pki.validity"
            };
            Err(FactError::explained_by_check(
                explained_by_check,
                format!("cannot read the Node {name}: {error}"),
            ))
        }
    }
}

/// Works out which machine has registered `node`, which has this host's name.
fn check_node_owner(facts: &Facts, node: &Node) -> FactResult<Verdict> {
    let host_ids = facts.machine_ids()?;
    let links = facts.links()?;
    let name = &node.name;
    let has_joined = facts.expected.has_joined();
    let has_same_machine_id = host_ids.id.as_ref() == Some(&node.machine_id);

    // Another product UUID normally means another machine. The exception is a host that has not joined, and finds a
    // Node with its address but another machine-id. That Node is taken to be this host's, from before a reinstall.
    let is_another_machine = has_only_other_addresses(node, links)
        || (has_other_product_uuid(node, host_ids) && (has_same_machine_id || has_joined));

    let problem = if is_another_machine {
        name_is_taken(name, has_same_machine_id)
    } else if !has_joined {
        node_is_left_over(node, has_same_machine_id)
    } else if !has_same_machine_id {
        Verdict::warn(
            format!("the Node {name} has this host's address, but another machine-id"),
            "If this host's machine-id was changed, restart the kubelet. Otherwise look for a second host with this \
             address.",
        )
    } else {
        return Ok(Verdict::pass(format!("the Node {name} is this machine")));
    };
    Ok(problem.with_evidence(describe_node(node, has_same_machine_id)))
}

/// Whether the Node has addresses, and this host has none of them.
fn has_only_other_addresses(node: &Node, links: &Links) -> bool {
    !node.addresses.is_empty()
        && node
            .addresses
            .iter()
            .all(|address| links.find_address(*address).is_none())
}

/// Whether the product UUIDs of both the Node and this host are known, and differ.
fn has_other_product_uuid(node: &Node, host_ids: &MachineIds) -> bool {
    let Some(host_uuid) = &host_ids.product_uuid else {
        return false;
    };
    // A kubelet that finds no product UUID reports the machine-id in its place.
    let node_has_uuid = !node.system_uuid.is_empty() && node.system_uuid != node.machine_id;
    node_has_uuid && !host_uuid.eq_ignore_ascii_case(&node.system_uuid)
}

fn name_is_taken(name: &str, is_clone: bool) -> Verdict {
    let mut summary = format!("the name {name} belongs to another machine");
    if is_clone {
        summary.push_str(", of which this host is a clone");
    }
    let advice = format!(
        "Give this host a name of its own. If the other machine is gone for good, run `kubectl delete node {name}`."
    );
    Verdict::fail(summary, advice)
}

/// The problem of a Node that remains from an earlier join of this host.
fn node_is_left_over(node: &Node, has_same_machine_id: bool) -> Verdict {
    let name = &node.name;
    let event = if has_same_machine_id { "reset" } else { "reinstalled" };
    let consequence = if node.ready {
        "kubeadm refuses the name while that Node is Ready"
    } else {
        "the join would reuse that Node"
    };
    let summary = format!("this host registered the Node {name} before it was {event}, and {consequence}");
    Verdict::fail_or_warn(node.ready, summary, format!("Run `kubectl delete node {name}`.")).retryable()
}

fn describe_node(node: &Node, has_same_machine_id: bool) -> String {
    let location = if node.addresses.is_empty() {
        "has no address yet".to_owned()
    } else {
        format!("is at {}", join(&node.addresses, " and "))
    };
    let readiness = if node.ready { "Ready" } else { "not Ready" };
    let whose = if has_same_machine_id { "this host's" } else { "another" };
    format!("the Node {location}, is {readiness}, and has {whose} machine-id")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::expected::ExpectedState;

    const HOST_ADDRESS: &str = "192.0.2.21";
    const OTHER_ADDRESS: &str = "192.0.2.99";

    fn node(address: &str, machine_id: &str, system_uuid: &str, ready: bool) -> Node {
        Node {
            name: "w1".into(),
            machine_id: machine_id.into(),
            system_uuid: system_uuid.into(),
            addresses: vec![address.parse().unwrap()],
            ready,
            ..Node::default()
        }
    }

    /// Checks a host with the machine-id `host-id` and the product UUID `host-uuid`.
    fn check_with(expected: ExpectedState, node: Node) -> FactResult<Verdict> {
        let ids = MachineIds {
            id: Some("host-id".into()),
            product_uuid: Some("host-uuid".into()),
            ..MachineIds::default()
        };
        let interfaces = links(&["eth0 192.0.2.21/24"], &[]);
        evaluate(&given!(expected; own_node = Ok(Some(node)), machine_ids = ids, links = interfaces))
    }

    #[test]
    fn a_clone_is_distinguished_from_a_reinstalled_host() {
        let check = |node| check_with(worker(), node);
        assert_verdict(
            check(node(OTHER_ADDRESS, "host-id", "x", false)),
            Fail,
            "this host is a clone",
        );
        assert_verdict(
            check(node(HOST_ADDRESS, "host-id", "x", false)),
            Fail,
            "this host is a clone",
        );
        assert_verdict(
            check(node(OTHER_ADDRESS, "other", "x", false)),
            Fail,
            "belongs to another machine",
        );
        assert_verdict(
            check(node(HOST_ADDRESS, "other", "x", false)),
            Warn,
            "before it was reinstalled",
        );
        assert_verdict(
            check(node(HOST_ADDRESS, "other", "HOST-UUID", true)),
            Fail,
            "while that Node is Ready",
        );
    }

    #[test]
    fn after_the_join_the_node_must_exist_and_be_this_hosts() {
        let check = |node| check_with(joined(worker()), node);
        assert_verdict(
            check(node(HOST_ADDRESS, "host-id", "HOST-UUID", true)),
            Pass,
            "is this machine",
        );
        assert_verdict(check(node(OTHER_ADDRESS, "other", "x", true)), Fail, OTHER_ADDRESS);

        let facts = given!(joined(worker()); own_node = Ok(None));
        assert_verdict(evaluate(&facts), Fail, "no such Node");
    }
}
