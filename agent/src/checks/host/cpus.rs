use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "host.cpus",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "A control plane has two CPUs",
    why: "kubeadm refuses a control plane with fewer.",
    fix: "Give the machine another CPU.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, cpus) = (&facts.expected, facts.resources()?.cpus);
    let problem = (expected.is_control_plane() && cpus < 2).then(|| {
        Verdict::fail_or_warn(
            !expected.has_joined(),
            "a control plane needs 2 CPUs, and this host has 1",
            CHECK.fix,
        )
    });
    Ok(Verdict::pass(count(cpus, "CPU")).unless(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::host::Resources;

    #[test]
    fn only_a_control_plane_needs_two() {
        let one =
            |expected| judge(&given!(expected; resources = Resources { cpus: 1, memory: 0, available_memory: 0 }));
        says(one(worker()), Pass, "1 CPU");
        says(one(control_plane()), Fail, "needs 2 CPUs");
    }
}
