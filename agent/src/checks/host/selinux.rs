//! Warns if SELinux is enforcing, or will be after a reboot.

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "host.selinux",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "SELinux is not enforcing, now or after a reboot",
    why: "kubeadm's install guide asks for permissive mode, because some network plugins need access to the host's \
          files. With the right policy a cluster can run in enforcing mode, so this check only warns. A common mistake \
          is to run only `setenforce 0`, which lasts until the next reboot.",
    fix: "The agent never changes the mode. To keep enforcing mode, install container-selinux, and pass `--skip \
          host.selinux` to `joinwright-agent check`. To make SELinux permissive, on this host:\n\
          1. Run `setenforce 0`.\n\
          2. Set SELINUX=permissive in /etc/selinux/config.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let selinux = facts.selinux()?;
    let Some(is_enforcing) = selinux.enforcing else {
        return Ok(Verdict::pass("SELinux is off"));
    };
    let enforcing_config_line = selinux.enforcing_at_boot.as_ref();

    let summary = if is_enforcing {
        "SELinux is enforcing"
    } else if enforcing_config_line.is_some() && !command_line_sets_permissive(facts)? {
        "SELinux is permissive now, but will be enforcing after a reboot"
    } else {
        return Ok(Verdict::pass("SELinux is permissive"));
    };
    let advice = "Make SELinux permissive, unless it has a policy for the container runtime and the CNI.";
    let evidence = enforcing_config_line.map(|line| format!("{line} sets SELINUX=enforcing"));
    Ok(Verdict::warn(summary, advice).with_evidence_lines(evidence))
}

/// Whether the kernel command line overrides the mode in /etc/selinux/config.
fn command_line_sets_permissive(facts: &Facts) -> FactResult<bool> {
    Ok(facts
        .kernel_command_line()?
        .iter()
        .any(|parameter| parameter == "enforcing=0"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::host::Selinux;

    /// Evaluates the check. `enforcing` is the current mode, or `None` if SELinux is off.
    fn check_with(enforcing: Option<bool>, is_enforcing_at_boot: bool) -> FactResult<Verdict> {
        let modes = Selinux {
            enforcing,
            enforcing_at_boot: is_enforcing_at_boot.then(|| file_line("config", 7)),
        };
        evaluate(&given!(worker(); selinux = modes, kernel_command_line = vec![]))
    }

    #[test]
    fn the_current_mode_and_the_mode_at_boot_are_checked() {
        assert_verdict(check_with(None, true), Pass, "off");
        assert_verdict(check_with(Some(false), false), Pass, "permissive");
        assert_verdict(check_with(Some(false), true), Warn, "config:7 sets SELINUX=enforcing");
        assert_verdict(check_with(Some(true), false), Warn, "is enforcing");
    }
}
