use joinwright_model::kernel::{bridge_sysctl, needs_bridge_netfilter};

use crate::checks::prelude::*;
use crate::host::sysctl::path_of;

pub const CHECK: Check = Check {
    id: "kernel.bridge-netfilter",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "Bridged traffic passes through netfilter, where the CNI needs that",
    why: "Flannel puts a node's pods on one bridge. Unless bridged packets pass through netfilter, the reply from a \
          Service's pod on the same node is not translated back, and DNS fails for some pods only. kubeadm does not check \
          it. Calico and Cilium use no bridge.",
    fix: "`apply` loads br_netfilter, persists the sysctls, and comments out the lines that override them.",
    preconditions: &[Precondition::Kubelet, Precondition::Cni],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    if let Some(cni) = facts.expected.cni.filter(|cni| !needs_bridge_netfilter(*cni)) {
        return Ok(Verdict::pass(format!("the CNI `{}` does not ask for it", cni.name)));
    }
    let keys: Vec<_> = facts
        .expected
        .families()
        .into_iter()
        .map(|family| path_of(bridge_sysctl(family)))
        .collect();
    let live = &facts.sysctls()?.live;
    if keys.iter().any(|key| !live.contains_key(key)) {
        let advice = facts
            .expected
            .or_apply("Run `modprobe br_netfilter` and list it in /etc/modules-load.d");
        let verdict = Verdict::fail("bridge netfilter is absent, and Flannel needs it", advice);
        return Ok(Verdict {
            blocked_by: Some("kernel.modules"),
            ..verdict
        });
    }
    let problem = super::switched_on(facts, "bridge netfilter", &keys)?;
    Ok(Verdict::pass("bridge netfilter is on, now and after a reboot").unless(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::sysctl::Sysctls;

    #[test]
    fn only_a_cni_with_a_bridge_needs_it() {
        says(
            judge(&given!(with_cni("flannel"); sysctls = Sysctls::default())),
            Fail,
            "Flannel needs it",
        );
        says(
            judge(&given!(with_cni("cilium"); sysctls = Sysctls::default())),
            Pass,
            "does not ask for it",
        );
    }
}
