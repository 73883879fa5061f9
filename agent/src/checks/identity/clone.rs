use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "identity.clone",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "No other Node has this host's machine-id or product UUID",
    why: "Hosts cloned from one image with a machine-id in it get the same MAC address on their tunnel interfaces, and \
          pod traffic between them is lost. The Nodes compared are those that the bundle names: every control plane, and \
          a worker's neighbours or up to 64 of a control plane's workers.",
    fix: "Remove /etc/machine-id and /var/lib/dbus/machine-id, run `systemd-machine-id-setup`, and reboot. A product \
           UUID is changed in the hypervisor.",
    preconditions: &[Precondition::Kubelet, Precondition::Bundle, Precondition::PreJoin],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    if let Some(skip) = crate::checks::cluster::nothing_to_ask(facts)? {
        return Ok(skip);
    }
    let (machine, nodes, name) = (facts.machine()?, facts.other_nodes()?, &facts.expected.name);
    let same = |ours: &Option<String>, theirs: &str| {
        !theirs.is_empty() && ours.as_ref().is_some_and(|ours| ours.eq_ignore_ascii_case(theirs))
    };
    let problems = nodes.iter().filter_map(|node| {
        let both = format!("{name} and {} ({})", node.name, join(&node.addresses, ", "));
        if same(&machine.id, &node.machine_id) {
            let advice = "Here, remove /etc/machine-id and /var/lib/dbus/machine-id, run `systemd-machine-id-setup`, and reboot.";
            return Some(Verdict::fail(format!("{both} have the same machine-id: one is a clone of the other"), advice));
        }
        // Some boards all ship with one UUID, and Kubernetes runs on them.
        same(&machine.product_uuid, &node.system_uuid)
            .then(|| Verdict::warn(format!("{both} have the same product UUID"), "Give this machine its own in the hypervisor."))
    });
    Ok(Verdict::pass(format!(
        "it shares no id with the {} compared",
        count(nodes.len(), "Node")
    ))
    .unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::identity::Machine;
    use crate::kube::api::Node;

    #[test]
    fn both_hosts_are_named() {
        let beside = |id: &str, uuid: &str| {
            let node = Node {
                name: "cp1".into(),
                machine_id: id.into(),
                system_uuid: uuid.into(),
                ..Node::default()
            };
            let machine = Machine {
                id: Some("a".into()),
                product_uuid: Some("b".into()),
                ..Machine::default()
            };
            judge(&given!(worker(); machine = machine, other_nodes = vec![node]))
        };
        says(beside("a", "x"), Fail, "w1 and cp1");
        says(beside("x", "B"), Warn, "same product UUID");
        says(beside("x", "y"), Pass, "1 Node");
    }
}
