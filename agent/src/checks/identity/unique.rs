use crate::checks::prelude::*;
use crate::host::network::https::RequestError;
use crate::kube::api::Node;

pub const CHECK: Check = Check {
    id: "identity.unique",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "No other machine holds the node's name",
    why: "kubeadm refuses a second host of one name only while the first is Ready, which no node is before the CNI is \
          installed. Otherwise the two share one Node, whose address flips between them, and their pods vanish.",
    fix: "Give a clone its own name, address and machine-id. After a reinstall, `bootstrap` takes the old Node \
           over. To join by hand in place of a machine that is gone for good, first run `kubectl delete node NAME`.",
    preconditions: &[Precondition::Kubelet, Precondition::Endpoint],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, name) = (&facts.expected, &facts.expected.name);
    if !expected.has_bundle() && !expected.has_joined() {
        return Ok(Verdict::skip("before the join, Nodes can be read only with a bundle"));
    }
    if let Some(skip) = crate::checks::cluster::nothing_to_ask(facts)? {
        return Ok(skip);
    }
    match facts.own_node()? {
        Ok(Some(node)) => judge_holder(facts, node),
        Ok(None) if expected.has_joined() => Ok(Verdict::fail(
            format!("this host is set up as {name}, and the cluster has no such Node"),
            "If it has only just joined, check again. Otherwise read `journalctl -u kubelet`; a kubelet whose Node was \
             deleted registers again when it restarts.",
        )
        .awaited()),
        Ok(None) => Ok(Verdict::pass(format!("the cluster has no Node {name} yet"))),
        Err(trouble) => {
            let reason = format!("the Node {name} cannot be read: {trouble}");
            Err(match trouble {
                RequestError::Status(401 | 403, _) if !expected.has_joined() => FactError::after("join.token", reason),
                _ => FactError::after("pki.validity", reason),
            })
        }
    }
}

fn judge_holder(facts: &Facts, node: &Node) -> Fact<Verdict> {
    let (expected, name, machine, links) = (&facts.expected, &node.name, facts.machine()?, facts.links()?);
    let same_id = machine.id.as_ref() == Some(&node.machine_id);
    let other_board = machine.product_uuid.as_ref().is_some_and(|uuid| {
        !node.system_uuid.is_empty()
            && node.system_uuid != node.machine_id
            && !uuid.eq_ignore_ascii_case(&node.system_uuid)
    });
    let elsewhere = !node.addresses.is_empty() && node.addresses.iter().all(|address| links.find(*address).is_none());
    let state = format!(
        "the Node is at {}, is {}, and has {} machine-id",
        if node.addresses.is_empty() {
            "no address yet".to_owned()
        } else {
            join(&node.addresses, " and ")
        },
        if node.ready { "Ready" } else { "not Ready" },
        if same_id { "this host's" } else { "another" }
    );
    let delete = format!("`kubectl delete node {name}`");
    let verdict = if elsewhere || (other_board && (same_id || expected.has_joined())) {
        let kin = if same_id { ", of which this host is a clone" } else { "" };
        let advice = format!("Give this host a name of its own. If the other machine is gone for good, run {delete}.");
        Verdict::fail(format!("the name {name} belongs to another machine{kin}"), advice)
    } else if expected.has_joined() && same_id {
        return Ok(Verdict::pass(format!("the Node {name} is this machine")));
    } else if expected.has_joined() {
        let advice = "If the machine-id was changed here, restart the kubelet. Otherwise look for a second host at this address.";
        Verdict::warn(
            format!("the Node {name} has this host's address, and another machine-id"),
            advice,
        )
    } else {
        let before = if same_id {
            "before it was reset"
        } else {
            "before it was reinstalled"
        };
        let outcome = if node.ready {
            "kubeadm refuses the name while that is Ready"
        } else {
            "the join would inherit it"
        };
        let summary = format!("the Node {name} is left from this host, {before}, and {outcome}");
        Verdict::fail_or_warn(node.ready, summary, format!("Run {delete}.")).awaited()
    };
    Ok(verdict.because(state))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::expected::Expected;
    use crate::facts::identity::Machine;

    fn held(expected: Expected, address: &str, id: &str, uuid: &str, ready: bool) -> Fact<Verdict> {
        let addresses = vec![address.parse().unwrap()];
        let node = Node {
            name: "w1".into(),
            machine_id: id.into(),
            system_uuid: uuid.into(),
            addresses,
            ready,
            ..Node::default()
        };
        let machine = Machine {
            id: Some("mine".into()),
            product_uuid: Some("board".into()),
            ..Machine::default()
        };
        judge(
            &given!(expected; own_node = Ok(Some(node)), machine = machine, links = links(&["eth0 192.0.2.21/24"], &[])),
        )
    }

    #[test]
    fn a_clone_is_told_from_a_reinstalled_host() {
        says(
            held(worker(), "192.0.2.99", "mine", "x", false),
            Fail,
            "this host is a clone",
        );
        says(
            held(worker(), "192.0.2.21", "mine", "x", false),
            Fail,
            "this host is a clone",
        );
        says(
            held(worker(), "192.0.2.99", "other", "x", false),
            Fail,
            "belongs to another machine",
        );
        says(
            held(worker(), "192.0.2.21", "other", "x", false),
            Warn,
            "before it was reinstalled",
        );
        says(
            held(worker(), "192.0.2.21", "other", "BOARD", true),
            Fail,
            "while that is Ready",
        );
    }

    #[test]
    fn a_clash_after_the_join_is_reported() {
        says(
            held(joined(worker()), "192.0.2.21", "mine", "BOARD", true),
            Pass,
            "is this machine",
        );
        says(
            held(joined(worker()), "192.0.2.99", "other", "x", true),
            Fail,
            "192.0.2.99",
        );
        says(
            judge(&given!(joined(worker()); own_node = Ok(None))),
            Fail,
            "no such Node",
        );
    }
}
