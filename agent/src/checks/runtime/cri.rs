use crate::checks::prelude::*;
use crate::facts::runtime::{KNOWN_SOCKETS, Socket};
use crate::host::cri::{Answer, Runtime};

pub const CHECK: Check = Check {
    id: "runtime.cri",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "One container runtime answers CRI, now and after a reboot",
    why: "The kubelet starts nothing without it. Docker's containerd package ships with the CRI plugin disabled, and \
          kubeadm refuses to choose between two runtimes.",
    fix: "Install containerd or CRI-O, take `cri` out of `disabled_plugins`, and run `systemctl enable --now` on it.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

/// What in containerd's config would keep it from serving CRI at its next start.
fn config_fault(facts: &Facts) -> Fact<Option<String>> {
    Ok(facts
        .containerd()?
        .as_ref()
        .and_then(|containerd| match &containerd.effective {
            Ok(effective) => effective.cri_is_disabled.then(|| {
                format!(
                    "{} disables the CRI plugin",
                    containerd.file.place_of("disabled_plugins")
                )
            }),
            Err(complaint) => Some(format!("containerd cannot load {}: {complaint}", containerd.file.path)),
        }))
}

fn none_answers(facts: &Facts, sockets: &[Socket]) -> Fact<Verdict> {
    let units = facts.units()?;
    let installed = ["containerd.service", "crio.service"]
        .into_iter()
        .find_map(|name| units.get(name));
    let advice = match (config_fault(facts)?, installed) {
        (Some(_), _) => "Correct that file, and restart containerd.".to_owned(),
        (None, Some(unit)) if unit.is_active() => format!("Restart it, and read `journalctl -u {}`.", unit.name),
        (None, Some(unit)) => format!("Run `systemctl enable --now {}`.", unit.name),
        (None, None) => "Install containerd or CRI-O.".to_owned(),
    };
    let seen = sockets.iter().map(|socket| match &socket.answer {
        Answer::Dead(why) => format!("{} does not answer: {why}", socket.path),
        _ => format!("{} answers, and has no CRI service", socket.path),
    });
    let looked = facts
        .kubelet()?
        .runtime_socket
        .clone()
        .unwrap_or_else(|| KNOWN_SOCKETS.join(", "));
    Ok(Verdict::fail("no container runtime answers CRI", advice)
        .citing(config_fault(facts)?)
        .citing(
            installed
                .filter(|unit| !unit.is_active())
                .map(|unit| format!("{} is {}", unit.name, unit.active_state)),
        )
        .citing(seen)
        .citing(sockets.is_empty().then(|| format!("there is no socket at {looked}")))
        .awaited_if(installed.is_some_and(|unit| unit.active_state == "activating")))
}

fn later_problems(facts: &Facts, runtime: &Runtime) -> Fact<Vec<Verdict>> {
    let mut problems = Vec::new();
    let name = match runtime.name.as_str() {
        "containerd" => "containerd.service",
        "cri-o" => "crio.service",
        _ => return Ok(problems),
    };
    if facts
        .units()?
        .get(name)
        .is_some_and(|unit| unit.file_state == "disabled" || unit.is_masked())
    {
        // Docker's unit, or the kubelet's, may still pull it in.
        problems.push(Verdict::warn(
            format!("{name} is not enabled, and may not start at boot"),
            format!("Run `systemctl enable {name}`."),
        ));
    }
    if runtime.is_containerd() {
        let summary = "containerd answers CRI now, but will not after a restart";
        problems.extend(config_fault(facts)?.map(|fault| Verdict::fail(summary, "Correct that file.").because(fault)));
        if facts.release().minor >= 35 && runtime.told_driver.is_none() {
            problems.push(Verdict::warn(
                format!("Kubernetes is dropping containerd {}", runtime.version),
                "Upgrade to containerd 2.",
            ));
        }
    }
    Ok(problems)
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let sockets = facts.sockets()?;
    let Ok(runtime) = facts.runtime() else {
        return none_answers(facts, sockets);
    };
    let mut problems = later_problems(facts, runtime)?;
    let name = format!("{} {}", runtime.name, runtime.version);
    problems.extend(
        runtime
            .not_ready
            .as_ref()
            .map(|why| Verdict::fail(format!("{name} is not ready: {why}"), "Read its journal.")),
    );
    let alive: Vec<_> = sockets
        .iter()
        .filter(|socket| !matches!(socket.answer, Answer::Dead(_)))
        .collect();
    if alive.len() > 1 && !facts.expected.has_joined() {
        // With our config there is no way to name one; without it there is --cri-socket.
        let advice = if facts.expected.has_bundle() {
            "Stop the one that is not meant."
        } else {
            "Pass --cri-socket to kubeadm."
        };
        let verdict = Verdict::fail_or_warn(
            facts.expected.has_bundle(),
            "several runtimes answer, and kubeadm will not choose",
            advice,
        );
        problems.push(verdict.citing(alive.iter().map(|socket| format!("{} answers", socket.path))));
    }
    Ok(Verdict::pass(format!("{name} answers CRI")).unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::host::Units;

    #[test]
    fn cri_o_will_do_unless_containerd_runs_too() {
        let runtime = Runtime {
            name: "cri-o".into(),
            version: "1.34.1".into(),
            ..Runtime::default()
        };
        let crio = || Socket {
            path: "crio.sock".into(),
            answer: Answer::Runtime(Box::new(runtime.clone())),
        };
        let with = |other| {
            judge(
                &given!(worker(); sockets = vec![Socket { path: "containerd.sock".into(), answer: other }, crio()], units = Units::default()),
            )
        };
        says(with(Answer::Dead("stale".into())), Pass, "cri-o 1.34.1 answers");
        says(with(Answer::NoCri), Fail, "containerd.sock answers");
    }
}
