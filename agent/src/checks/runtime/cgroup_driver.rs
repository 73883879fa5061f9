//! Checks that the container runtime uses the kubelet's cgroup driver, and still will after a restart.

use super::common::config_if_containerd;
use crate::checks::prelude::*;
use crate::facts::runtime::ContainerdConfig;

pub const CHECK: Check = Check {
    id: "runtime.cgroup-driver",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The container runtime and the kubelet use the same cgroup driver, now and after a restart",
    why: "With different drivers the join succeeds, but pods restart every few minutes. This check reads the setting \
          that is in effect, because containerd ignores `SystemdCgroup = true` if it is in the wrong section, or if \
          config.toml lacks `version = 2`. From Kubernetes 1.31, the kubelet adopts the runtime's driver if the \
          runtime reports it, as containerd 2 and CRI-O do.",
    fix: "For containerd, run `joinwright-agent apply BUNDLE`, which sets `SystemdCgroup` in config.toml. It restarts \
          containerd if the node has not joined; on a joined node, add `--restart-runtime`. For CRI-O, set \
          `cgroup_manager` to the kubelet's driver, and restart CRI-O.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let runtime = facts.runtime()?;
    let kubelet = facts.kubelet_config()?;
    let name = &runtime.name;
    let kubelet_driver = kubelet.settings.cgroup_driver.as_str();
    let Some(live_driver) = runtime.cgroup_driver() else {
        return Err(FactError::new(format!(
            "{name} does not report which cgroup driver it uses"
        )));
    };
    let containerd = config_if_containerd(facts, runtime)?;
    let driver_after_restart = containerd.and_then(configured_driver).unwrap_or(live_driver);
    if live_driver == kubelet_driver && driver_after_restart == kubelet_driver {
        return Ok(Verdict::pass(format!(
            "{name} and the kubelet both use {kubelet_driver}"
        )));
    }

    let kubelet_adopts_driver =
        runtime.reported_cgroup_driver.is_some() && facts.host_requirements().uses_runtime_cgroup_driver;
    let current_state = format!("{name} uses the {live_driver} cgroup driver");
    let summary = if live_driver == kubelet_driver {
        format!("{current_state} now, but will use {driver_after_restart} after a restart")
    } else if kubelet_adopts_driver {
        format!("{current_state}, and the kubelet will adopt it instead of {kubelet_driver}")
    } else {
        format!("{current_state}, but the kubelet uses {kubelet_driver}")
    };

    let problem = |advice: &str| Verdict::fail_or_warn(!kubelet_adopts_driver, &summary, advice);
    let verdict = match containerd {
        None => problem(&format!(
            "Set {name}'s cgroup driver to {kubelet_driver}, and restart it."
        )),
        Some(containerd) if driver_after_restart == kubelet_driver => {
            let evidence = format!("{} has changed since containerd started", containerd.file.path);
            problem("Restart containerd.").with_evidence(evidence)
        }
        Some(containerd) => {
            let setting = format!("SystemdCgroup={}", kubelet_driver == "systemd");
            let manual_fix = format!("Set {setting} in runc's options and restart containerd");
            let evidence = explain_wrong_driver(containerd, &setting, driver_after_restart);
            problem(&facts.expected.advise_manual_fix_or_apply(&manual_fix)).with_evidence(evidence)
        }
    };
    Ok(verdict.with_evidence(format!("the kubelet's driver comes from {}", kubelet.source)))
}

fn configured_driver(containerd: &ContainerdConfig) -> Option<&'static str> {
    containerd.effective.as_ref().ok()?.cgroup_driver
}

/// Says why containerd's config selects `driver`. `required_setting` is the line that it needs, without spaces.
fn explain_wrong_driver(containerd: &ContainerdConfig, required_setting: &str, driver: &str) -> String {
    for (location, text) in containerd.file.content_lines() {
        if text.replace([' ', '\t'], "").starts_with(required_setting) {
            return format!(
                "{location} has {required_setting}, but containerd ignores it: check its section, `version` and \
                 `imports`"
            );
        }
    }

    // The line number is 0 if the file does not have the key.
    let location = containerd.file.location_of_text("SystemdCgroup");
    if location.line > 0 {
        format!("{location} selects {driver}")
    } else {
        format!("{location} does not set SystemdCgroup")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::kubelet::KubeletConfig;
    use crate::facts::runtime::CriSocket;
    use crate::host::cri::{CriReply, RuntimeInfo};

    fn check_with_cri_o(kubernetes_version: &str, driver: &'static str) -> FactResult<Verdict> {
        let runtime = RuntimeInfo {
            name: "cri-o".into(),
            reported_cgroup_driver: Some(driver),
            ..RuntimeInfo::default()
        };
        let socket = CriSocket {
            path: String::new(),
            reply: CriReply::Runtime(Box::new(runtime)),
        };
        let host = worker_with_version(kubernetes_version);
        evaluate(&given!(host; cri_sockets = vec![socket], kubelet_config = KubeletConfig::default()))
    }

    #[test]
    fn from_1_31_the_kubelet_adopts_the_driver_that_the_runtime_reports() {
        assert_verdict(check_with_cri_o("1.30.3", "systemd"), Pass, "both use systemd");
        assert_verdict(
            check_with_cri_o("1.30.3", "cgroupfs"),
            Fail,
            "cri-o uses the cgroupfs cgroup driver, but the kubelet uses systemd",
        );
        assert_verdict(check_with_cri_o("1.31.4", "cgroupfs"), Warn, "will adopt it");
    }
}
