//! Checks the bridge-nf-call sysctls, if the CNI connects pods with a bridge.

use joinwright_model::kernel::{bridge_sysctl, needs_bridge_netfilter};

use super::sysctls::check_sysctls_are_on;
use crate::checks::prelude::*;
use crate::host::sysctl::to_proc_sys_path;

pub const CHECK: Check = Check {
    id: "kernel.bridge-netfilter",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "Bridged traffic passes through netfilter, if the CNI needs that",
    why: "Flannel puts a node's pods on one bridge. Unless bridged packets pass through netfilter, a pod cannot use a \
          Service whose backend is on the same node, because the reply is not translated back to the Service's \
          address. DNS then fails for some pods only. kubeadm does not check this. Calico and Cilium use no bridge.",
    fix: "Run `joinwright-agent apply BUNDLE`. It loads br_netfilter, turns on the `net.bridge.bridge-nf-call-*` \
          sysctls now and for the next boot, and comments out the lines that override them.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::CniIsKnown],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    if let Some(cni) = expected.cni
        && !needs_bridge_netfilter(cni)
    {
        let summary = format!("the CNI `{}` does not need bridge netfilter", cni.name);
        return Ok(Verdict::pass(summary));
    }

    let families = expected.ip_families();
    let keys: Vec<_> = families
        .iter()
        .map(|family| to_proc_sys_path(bridge_sysctl(*family)))
        .collect();

    // These sysctls exist only while br_netfilter is loaded.
    let live_values = &facts.sysctls()?.live;
    if keys.iter().any(|key| !live_values.contains_key(key)) {
        let advice = expected
            .advise_manual_fix_or_apply("Run `modprobe br_netfilter` and list the module in /etc/modules-load.d");
        let verdict = Verdict::fail("bridge netfilter is not loaded, but Flannel needs it", advice);
        return Ok(verdict.explained_by_check("kernel.modules"));
    }

    let problem = check_sysctls_are_on(facts, "bridge netfilter", &keys)?;
    Ok(Verdict::pass("bridge netfilter is on, now and after a reboot").or_worst_of(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::sysctl::Sysctls;

    fn check_without_the_module(cni: &str) -> FactResult<Verdict> {
        evaluate(&given!(worker_with_cni(cni); sysctls = Sysctls::default()))
    }

    #[test]
    fn only_a_cni_with_a_bridge_needs_bridge_netfilter() {
        assert_verdict(check_without_the_module("flannel"), Fail, "Flannel needs it");
        assert_verdict(check_without_the_module("cilium"), Pass, "does not need");
    }
}
