use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "kernel.cgroups",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The cgroup version and controllers suit the kubelet",
    why: "The kubelet does not start without the cpu, cpuset, memory and pids controllers; Raspberry Pi kernels boot with \
          memory off. kubeadm warns of cgroup v1 from 1.32, and from 1.35 the kubelet refuses it.",
    fix: "Change the kernel command line and reboot: `cgroup_enable=NAME` turns a controller on, and \
           `systemd.unified_cgroup_hierarchy=1` chooses v2.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (cgroups, needs) = (facts.cgroups()?, facts.host_needs());
    let only_v1: &[&str] = if cgroups.unified {
        &[]
    } else {
        &["cpuacct", "devices", "freezer"]
    };
    let required = ["cpu", "cpuset", "memory", "pids"].iter().chain(only_v1);
    let mut problems = Vec::new();
    for name in required.filter(|name| !cgroups.controllers.iter().any(|present| present == *name)) {
        let switches = facts
            .command_line()?
            .iter()
            .filter(|word| word.starts_with("cgroup_disable=") && word.contains(name));
        let advice = format!("Add cgroup_enable={name} to the kernel command line, and reboot.");
        let verdict = Verdict::fail(format!("the {name} cgroup controller is off"), advice);
        problems.push(verdict.citing(switches.map(|word| format!("the kernel command line has {word}"))));
    }
    if !cgroups.unified {
        let refused = facts
            .kubelet()?
            .settings
            .fail_cgroup_v1
            .unwrap_or(needs.refuses_cgroup_v1);
        let fate = if refused {
            format!("the kubelet 1.{} refuses", facts.release().minor)
        } else {
            "Kubernetes is dropping".into()
        };
        let summary = format!("the host uses cgroup v1, which {fate}");
        let advice = "Boot with systemd.unified_cgroup_hierarchy=1.";
        problems.extend((refused || needs.warns_of_cgroup_v1).then(|| Verdict::fail_or_warn(refused, summary, advice)));
    }
    let version = if cgroups.unified { 2 } else { 1 };
    Ok(Verdict::pass(format!(
        "cgroup v{version}, with every controller that the kubelet needs"
    ))
    .unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::kernel::Cgroups;
    use crate::facts::kubelet::Setup;

    const ALL: &str = "cpu cpuset memory pids cpuacct devices freezer";

    fn with(release: &str, unified: bool, controllers: &str, fail_cgroup_v1: Option<bool>) -> Fact<Verdict> {
        let mut kubelet = Setup::default();
        kubelet.settings.fail_cgroup_v1 = fail_cgroup_v1;
        let cgroups = Cgroups {
            unified,
            controllers: controllers.split(' ').map(String::from).collect(),
        };
        judge(
            &given!(on_release(release); cgroups = cgroups, kubelet = kubelet, command_line = vec!["cgroup_disable=memory".into()]),
        )
    }

    #[test]
    fn v1_goes_from_fine_to_refused() {
        says(with("1.31.4", false, ALL, None), Pass, "cgroup v1");
        says(with("1.34.3", false, ALL, None), Warn, "is dropping");
        says(with("1.35.0", false, ALL, None), Fail, "refuses");
        says(with("1.35.0", false, ALL, Some(false)), Warn, "is dropping");
    }

    #[test]
    fn a_controller_that_is_off_is_traced_to_the_command_line() {
        says(with("1.35.0", true, "cpu cpuset memory pids", None), Pass, "cgroup v2");
        says(
            with("1.35.0", true, "cpu cpuset pids", None),
            Fail,
            "has cgroup_disable=memory",
        );
    }
}
