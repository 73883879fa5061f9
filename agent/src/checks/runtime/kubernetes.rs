use crate::checks::prelude::*;
use crate::host::systemd::flag;

pub const CHECK: Check = Check {
    id: "runtime.kubernetes",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "kubeadm and the kubelet are installed, and the kubelet starts at boot",
    why: "kubeadm starts the kubelet and does not enable it, so the node is lost at its first reboot. Without kubeadm's \
          drop-in, the kubelet never reads what kubeadm writes for it.",
    fix: "Install both packages, and run `systemctl enable kubelet`.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn unit_problem(facts: &Facts) -> Fact<Option<Verdict>> {
    let units = facts.units()?;
    if units.0.is_empty() {
        return Err(FactError::new(
            "systemd is not running, so nothing says whether the kubelet starts at boot",
        ));
    }
    let Some(unit) = units.get("kubelet.service") else {
        return Ok(Some(Verdict::fail(
            "there is no kubelet.service",
            "Install the kubelet's package, or its unit.",
        )));
    };
    Ok(if unit.is_masked() {
        Some(Verdict::fail(
            "kubelet.service is masked",
            "Run `systemctl unmask kubelet`, and enable it.",
        ))
    } else if matches!(unit.file_state.as_str(), "disabled" | "enabled-runtime" | "linked") {
        Some(Verdict::fail(
            "kubelet.service is not enabled, and will not start after a reboot",
            "Run `systemctl enable kubelet`.",
        ))
    } else if facts.expected.has_joined() && !unit.is_active() {
        Some(
            Verdict::fail(
                format!("kubelet.service is {}", unit.active_state),
                "Read `journalctl -u kubelet`, and start it.",
            )
            .awaited_if(unit.active_state == "activating"),
        )
    } else {
        let command = &facts.kubelet()?.command;
        // A wrapper script may add the flags itself.
        let runs_kubelet = command.first().is_some_and(|program| program.ends_with("/kubelet"));
        (runs_kubelet && flag(command, "kubeconfig").is_none()).then(|| {
            Verdict::fail(
                "kubelet.service does not pass kubeadm's kubeconfig to the kubelet",
                "Install kubeadm's drop-in, 10-kubeadm.conf.",
            )
            .because(format!("it is made of {}", join(&unit.files, ", ")))
        })
    })
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let missing = |name: &str, fails| {
        Verdict::fail_or_warn(
            fails,
            format!("{name} is not installed"),
            format!("Install the package {name}."),
        )
    };
    let mut problems = Vec::new();
    if facts.kubeadm_version()?.is_none() {
        problems.push(missing("kubeadm", !facts.expected.has_joined()));
    }
    match facts.kubelet_version()? {
        None => problems.push(missing("kubelet", true)),
        Some(_) => problems.extend(Verdict::of_part(unit_problem(facts))),
    }
    Ok(Verdict::pass("kubeadm and the kubelet are installed, and the kubelet is enabled").unless(problems))
}
