use crate::checks::prelude::*;
use crate::kube::api::Node;

pub const CHECK: Check = Check {
    id: "cluster.node",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "The Node is Ready, under no pressure, and at the planned address",
    why: "The scheduler goes by the Node, not by the host. With another address, such as a NAT adapter's, `kubectl logs` \
          and pod traffic go astray.",
    fix: "`kubectl describe node NAME` and `journalctl -u kubelet` say more.",
    preconditions: &[Precondition::Kubelet, Precondition::PostJoin, Precondition::Endpoint],
    judge,
};

fn unready(facts: &Facts, node: &Node) -> Verdict {
    let ready = node.condition("Ready").cloned().unwrap_or_default();
    // The kubelet joins its complaints with commas, in brackets.
    let is_network = ready.message.starts_with("container runtime network not ready");
    let lacks_plugin = is_network && facts.cni_files().is_ok_and(|files| files.config.is_none());
    if lacks_plugin {
        return Verdict::skip("the Node only waits for its network plugin, which cluster.cni reports");
    }
    let verdict = Verdict::fail(format!("the Node {} is not Ready", node.name), CHECK.fix);
    let cause = if is_network { "cluster.cni" } else { "cluster.kubelet" };
    Verdict {
        blocked_by: Some(cause),
        ..verdict
            .because(format!("{}: {}", ready.reason, ready.message))
            .awaited()
    }
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let Ok(Some(node)) = facts.own_node()? else {
        return Err(FactError::after(
            "identity.unique",
            "the Node cannot be read, or is not there",
        ));
    };
    let pressures = node
        .conditions
        .iter()
        .filter(|it| it.kind.ends_with("Pressure") && it.status == "True");
    let pressures = pressures.map(|it| {
        Verdict::warn(format!("the Node has {}, and sheds pods", it.kind), "Free some of it.").because(&it.message)
    });
    let planned = facts.expected.addresses.iter().filter(|_| facts.expected.has_bundle());
    let astray = planned
        .filter(|own| !node.addresses.is_empty() && !node.addresses.contains(own))
        .map(|own| Verdict {
            blocked_by: Some("identity.unique"),
            ..Verdict::fail(
                format!("the Node is at {}, and not at {own}", join(&node.addresses, " and ")),
                "Set --node-ip in /var/lib/kubelet/kubeadm-flags.env, and restart the kubelet.",
            )
            .awaited()
        });
    let problems = (!node.ready)
        .then(|| unready(facts, node))
        .into_iter()
        .chain(pressures)
        .chain(astray);
    Ok(Verdict::pass(format!("the Node {} is Ready", node.name)).unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::joined::CniFiles;
    use crate::kube::api::nodes::Condition;

    #[test]
    fn only_the_wait_for_a_plugin_excuses_a_node() {
        let with = |message: &str, last| {
            let conditions = vec![Condition {
                kind: "Ready".into(),
                message: message.into(),
                ..Condition::default()
            }];
            let addresses = vec![[192, 0, 2, last].into()];
            let node = Node {
                ready: message.is_empty(),
                conditions,
                addresses,
                ..Node::default()
            };
            judge(&given!(joined(worker()); own_node = Ok(Some(node)), cni_files = CniFiles::default()))
        };
        says(with("", 21), Pass, "is Ready");
        says(with("", 15), Fail, "is at 192.0.2.15, and not at 192.0.2.21");
        says(
            with("container runtime network not ready: NetworkReady=false", 21),
            Skip,
            "only waits",
        );
        says(
            with("[PLEG is not healthy, container runtime network not ready]", 21),
            Fail,
            "PLEG",
        );
    }
}
