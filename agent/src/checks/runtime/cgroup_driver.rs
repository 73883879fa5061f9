use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "runtime.cgroup-driver",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The runtime and the kubelet use the same cgroup driver, now and after a restart",
    why: "With different drivers the join succeeds, and pods restart every few minutes. What counts is the setting in \
          force: containerd ignores `SystemdCgroup = true` in the wrong section, or in a file without `version = 2`. From \
          1.31 the kubelet follows a runtime that tells it its driver, as containerd 2 and CRI-O do.",
    fix: "`apply` sets SystemdCgroup in containerd's config.toml, and restarts containerd if the node has not joined. For \
           CRI-O, set `cgroup_manager`.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (runtime, kubelet) = (facts.runtime()?, facts.kubelet()?);
    let (name, wanted) = (&runtime.name, kubelet.settings.cgroup_driver.as_str());
    let live = runtime
        .driver()
        .ok_or_else(|| FactError::new(format!("{name} does not say which cgroup driver it uses")))?;
    let config = if runtime.is_containerd() {
        facts.containerd()?.as_ref()
    } else {
        None
    };
    let stored = config
        .and_then(|config| config.effective.as_ref().ok()?.driver)
        .unwrap_or(live);
    if live == wanted && stored == wanted {
        return Ok(Verdict::pass(format!("{name} and the kubelet both use {wanted}")));
    }
    let follows = runtime.told_driver.is_some() && facts.host_needs().asks_runtime_for_driver;
    let summary = match (live == wanted, follows) {
        (true, _) => format!("{name} uses the {live} cgroup driver now, but will use {stored} after a restart"),
        (false, true) => {
            format!("{name} uses the {live} cgroup driver, and the kubelet will follow it instead of using {wanted}")
        }
        (false, false) => format!("{name} uses the {live} cgroup driver, and the kubelet {wanted}"),
    };
    let (cause, advice) = match config {
        None => (None, format!("Set {name}'s cgroup driver to {wanted}, and restart it.")),
        Some(config) if stored == wanted => (
            Some(format!("{} has changed since containerd started", config.file.path)),
            "Restart containerd.".into(),
        ),
        Some(config) => {
            let line = format!("SystemdCgroup={}", wanted == "systemd");
            let ignored = config
                .file
                .statements()
                .find(|(_, text)| text.replace([' ', '\t'], "").starts_with(&line));
            let cause = match (ignored, config.file.place_of("SystemdCgroup")) {
                (Some((place, _)), _) => {
                    format!("{place} has {line}, and containerd ignores it: check its section, `version` and `imports`")
                }
                (None, place) if place.line > 0 => format!("{place} chooses {stored}"),
                (None, place) => format!("{place} does not set SystemdCgroup"),
            };
            (
                Some(cause),
                facts
                    .expected
                    .or_apply(&format!("Set {line} in runc's options and restart containerd")),
            )
        }
    };
    Ok(Verdict::fail_or_warn(!follows, summary, advice)
        .citing(cause)
        .because(format!("the kubelet's driver comes from {}", kubelet.source)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::kubelet::Setup;
    use crate::facts::runtime::Socket;
    use crate::host::cri::{Answer, Runtime};

    #[test]
    fn a_kubelet_from_1_31_follows_a_runtime_that_tells() {
        let with = |release, driver| {
            let runtime = Runtime {
                name: "cri-o".into(),
                told_driver: Some(driver),
                ..Runtime::default()
            };
            let sockets = vec![Socket {
                path: String::new(),
                answer: Answer::Runtime(Box::new(runtime)),
            }];
            judge(&given!(on_release(release); sockets = sockets, kubelet = Setup::default()))
        };
        says(with("1.30.3", "systemd"), Pass, "both use systemd");
        says(
            with("1.30.3", "cgroupfs"),
            Fail,
            "cri-o uses the cgroupfs cgroup driver, and the kubelet systemd",
        );
        says(with("1.31.4", "cgroupfs"), Warn, "will follow it");
    }
}
