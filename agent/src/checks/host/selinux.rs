use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "host.selinux",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "SELinux is not enforcing, now or after a reboot",
    why: "kubeadm's install guide asks for permissive mode, because some network plugins need the host's files. A cluster \
          can run enforcing with the right policy, so this only warns; the usual surprise is `setenforce 0` and a reboot.",
    fix: "Run `setenforce 0`, and set SELINUX=permissive in /etc/selinux/config. If enforcing is meant, install \
           container-selinux and skip this check. `apply` does not change it.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let selinux = facts.selinux()?;
    let at_boot = selinux
        .enforcing_at_boot
        .as_ref()
        .map(|place| format!("{place} sets SELINUX=enforcing"));
    let advice = "Make it permissive, unless the runtime and the CNI have a policy for it.";
    Ok(match selinux.enforcing {
        None => Verdict::pass("SELinux is off"),
        Some(true) => Verdict::warn("SELinux is enforcing", advice).citing(at_boot),
        Some(false) if at_boot.is_some() && !facts.command_line()?.iter().any(|word| word == "enforcing=0") => {
            Verdict::warn(
                "SELinux is permissive now, but will be enforcing after a reboot",
                advice,
            )
            .citing(at_boot)
        }
        Some(false) => Verdict::pass("SELinux is permissive"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::host::Selinux;

    #[test]
    fn both_modes_are_judged() {
        let with = |enforcing, at_boot: bool| {
            let selinux = Selinux {
                enforcing,
                enforcing_at_boot: at_boot.then(|| place("config", 7)),
            };
            judge(&given!(worker(); selinux = selinux, command_line = vec![]))
        };
        says(with(None, true), Pass, "off");
        says(with(Some(false), false), Pass, "permissive");
        says(with(Some(false), true), Warn, "config:7 sets SELINUX=enforcing");
        says(with(Some(true), false), Warn, "is enforcing");
    }
}
