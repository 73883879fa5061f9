//! Checks that a control plane has as many CPUs as kubeadm requires.

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "host.cpus",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "A control plane has at least two CPUs",
    why: "kubeadm refuses to set up a control plane with only one CPU. A worker always passes.",
    fix: "Give the host another CPU.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

const MIN_CONTROL_PLANE_CPUS: usize = 2;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    let cpus = facts.resources()?.cpus;
    if expected.is_control_plane() && cpus < MIN_CONTROL_PLANE_CPUS {
        let summary = "a control plane needs 2 CPUs, but this host has 1";
        let is_failure = !expected.has_joined();
        return Ok(Verdict::fail_or_warn(is_failure, summary, CHECK.fix));
    }
    Ok(Verdict::pass(pluralise(cpus, "CPU")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::expected::ExpectedState;
    use crate::facts::host::Resources;

    fn check_with_one_cpu(expected: ExpectedState) -> FactResult<Verdict> {
        let one_cpu = Resources {
            cpus: 1,
            total_memory: 0,
            available_memory: 0,
        };
        evaluate(&given!(expected; resources = one_cpu))
    }

    #[test]
    fn only_a_control_plane_needs_two_cpus() {
        assert_verdict(check_with_one_cpu(worker()), Pass, "1 CPU");
        assert_verdict(check_with_one_cpu(control_plane()), Fail, "needs 2 CPUs");
    }
}
