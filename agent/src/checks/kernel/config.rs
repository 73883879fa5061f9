use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "kernel.config",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The kernel was built with what containers need",
    why: "kubeadm reads the kernel's build options, and stops if namespaces, cgroups or netfilter are missing, or if it \
          cannot find the options at all. Distribution kernels have them; those for boards and some VPS plans do not.",
    fix: "Boot a kernel that has the options.",
    preconditions: &[Precondition::Kubelet, Precondition::PreJoin],
    judge,
};

const ALWAYS: &[&str] = &[
    "NAMESPACES",
    "NET_NS",
    "PID_NS",
    "IPC_NS",
    "UTS_NS",
    "CGROUPS",
    "CGROUP_PIDS",
    "CGROUP_SCHED",
    "CPUSETS",
    "MEMCG",
    "INET",
    "EXT4_FS",
    "PROC_FS",
    "NETFILTER_XT_TARGET_REDIRECT|IP_NF_TARGET_REDIRECT",
    "NETFILTER_XT_MATCH_COMMENT",
    "FAIR_GROUP_SCHED",
];

fn judge(facts: &Facts) -> Fact<Verdict> {
    let Some(config) = facts.kernel_config()? else {
        let advice =
            "Run `modprobe configs`. If that fails, pass `--ignore-preflight-errors=SystemVerification` to kubeadm.";
        return Ok(Verdict::warn(
            "the kernel's build options are neither in /proc/config.gz nor in /boot",
            advice,
        ));
    };
    let for_cgroups: &[&str] = if facts.cgroups()?.unified {
        &["CGROUP_BPF"]
    } else {
        &["CGROUP_CPUACCT", "CGROUP_DEVICE", "CGROUP_FREEZER"]
    };
    let missing = ALWAYS
        .iter()
        .chain(for_cgroups)
        .filter(|names| !names.split('|').any(|name| config.options.contains_key(name)));
    let missing = join(
        missing
            .filter_map(|names| names.split('|').next())
            .map(|name| format!("CONFIG_{name}")),
        ", ",
    );
    let problem = (!missing.is_empty()).then(|| {
        Verdict::fail(format!("the kernel was built without {missing}"), CHECK.fix)
            .because(format!("see {}", config.path))
    });
    Ok(Verdict::pass(format!("{} has every option that kubeadm requires", config.path)).unless(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::kernel::{Cgroups, Config};

    #[test]
    fn a_missing_option_is_named() {
        let with = |extra: &str| {
            let names = ALWAYS
                .iter()
                .filter_map(|names| names.rsplit('|').next())
                .chain([extra]);
            let config = Config {
                path: "/boot/config".into(),
                options: names.map(|name| (name.to_owned(), 'm')).collect(),
            };
            judge(
                &given!(worker(); kernel_config = Some(config), cgroups = Cgroups { unified: true, controllers: vec![] }),
            )
        };
        says(with("CGROUP_BPF"), Pass, "/boot/config");
        says(with("OTHER"), Fail, "without CONFIG_CGROUP_BPF");
        says(judge(&given!(worker(); kernel_config = None)), Warn, "modprobe configs");
    }
}
