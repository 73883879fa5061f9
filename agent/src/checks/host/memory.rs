use crate::checks::prelude::*;

const CONTROL_PLANE_MIB: u64 = 1700;

pub const CHECK: Check = Check {
    id: "host.memory",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "A control plane has 1700 MiB of memory",
    why: "kubeadm refuses a control plane with less.",
    fix: "Give the machine 2 GiB or more.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, mib) = (&facts.expected, facts.resources()?.memory >> 20);
    let problem = (expected.is_control_plane() && mib < CONTROL_PLANE_MIB).then(|| {
        let summary = format!("a control plane needs {CONTROL_PLANE_MIB} MiB of memory, and this host has {mib}");
        Verdict::fail_or_warn(!expected.has_joined(), summary, CHECK.fix)
    });
    Ok(Verdict::pass(format!("{mib} MiB of memory")).unless(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::host::Resources;

    #[test]
    fn the_limit_is_kubeadms() {
        let with = |mib: u64| {
            judge(&given!(control_plane(); resources = Resources { cpus: 2, memory: mib << 20, available_memory: 0 }))
        };
        says(with(1700), Pass, "1700 MiB");
        says(with(1699), Fail, "has 1699");
    }
}
