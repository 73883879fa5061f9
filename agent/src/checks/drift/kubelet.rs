//! Compares the kubelet's settings in the bundle with this node's kubelet config file.

use joinwright_model::numbered_steps;
use joinwright_model::paths::KUBEADM_SETTINGS;
use serde_json::Value as Json;

use super::advice::rewrite_kubelet_config_command;
use crate::checks::prelude::*;
use crate::facts::kubelet_settings::KubeletSettings;
use crate::host::systemd::flag_value;
use crate::kube::config_diff::differing_paths;
use crate::kube::kubeadm::{KUBELET_CONFIG, KUBELET_FLAGS};

pub const CHECK: Check = Check {
    id: "drift.kubelet",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The kubelet's config file and flags have the settings in the cluster file",
    why: "kubeadm writes the kubelet's config file when the node joins, and at an upgrade. So a `kubeletConfiguration` \
          that you change in the cluster file, for all nodes or for one, has no effect on a node until kubeadm writes \
          that file again, and the kubelet restarts. This check finds the nodes on which that is still to do, \
          and those that lack a flag of `kubeletExtraArgs`. It \
          compares only the settings that the cluster file has, and shows no values, since they may be secret.",
    fix: "Run the commands that the finding gives, and restart the kubelet.",
    preconditions: &[
        Precondition::IsKubernetesNode,
        Precondition::HasBundle,
        Precondition::HasJoined,
    ],
    evaluate,
};

/// Other checks compare the cgroup driver with the runtime's, and kubeadm writes the socket that it finds on the host.
const IGNORED_KEYS: [&str; 3] = ["kind", "cgroupDriver", "containerRuntimeEndpoint"];

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    Ok(check_config_file(facts)?.or_worst_of(check_flags(facts)?))
}

/// Compares `kubeletExtraArgs` with the flags that the kubelet's unit gives it.
fn check_flags(facts: &Facts) -> FactResult<Option<Verdict>> {
    let wanted = &facts.expected.require_plan()?.kubernetes.kubelet_extra_args;
    if wanted.is_empty() {
        return Ok(None);
    }
    let command = &facts.kubelet_config()?.command;
    let differing = wanted
        .iter()
        .filter(|(name, value)| flag_value(command, name) != Some(value));
    let names: Vec<_> = differing.map(|(name, _)| format!("--{name}")).collect();
    if !names.is_empty() {
        return Ok(Some(Verdict::warn(
            format!("the kubelet does not have the cluster file's {}", join(names, ", ")),
            format!("kubeadm writes the flags only at the join. Set them in {KUBELET_FLAGS}, and restart the kubelet."),
        )));
    }
    Ok(facts
        .kubelet_settings()?
        .has_newer_flags
        .then(|| restart_warning(KUBELET_FLAGS)))
}

fn restart_warning(path: &str) -> Verdict {
    let summary = format!("{path} has been written since the kubelet started");
    Verdict::warn(summary, "Run `systemctl restart kubelet`, so that it reads the file.").retryable()
}

fn check_config_file(facts: &Facts) -> FactResult<Verdict> {
    let settings = facts.kubelet_settings()?;
    let config_path = &settings.config_path;
    let differences = |wanted: &Json| {
        let mut paths = differing_paths(wanted, &settings.in_config_file);
        paths.retain(|path| !IGNORED_KEYS.contains(&path.as_str()));
        paths
    };
    let in_own = differences(&settings.own);
    let in_shared = differences(&without_overridden(&settings.shared, &settings.own));
    if in_own.is_empty() && in_shared.is_empty() {
        return Ok(verdict_without_differences(settings));
    }

    let rewrite = format!(
        "On this host, run `{}`, and restart the kubelet.",
        rewrite_kubelet_config_command()
    );
    let advice = if config_path != KUBELET_CONFIG {
        format!("kubeadm does not write {config_path}, so edit it yourself, and restart the kubelet.")
    } else if in_shared.is_empty() {
        rewrite
    } else {
        let upload = format!(
            "If the settings are not uploaded yet, run `kubeadm init phase upload-config kubelet --config \
             {KUBEADM_SETTINGS}` on a control plane that has its new bundle."
        );
        numbered_steps("To roll out the kubelet's settings:", [upload, rewrite])
    };
    let evidence = in_own
        .iter()
        .chain(&in_shared)
        .map(|path| format!("{config_path} differs in {path}"));
    let verdict =
        Verdict::warn("the kubelet's settings differ from the cluster file", advice).with_evidence_lines(evidence);
    if in_own.is_empty() && facts.expected.is_control_plane() {
        return Ok(verdict.explained_by_check("drift.settings"));
    }
    Ok(verdict)
}

fn verdict_without_differences(settings: &KubeletSettings) -> Verdict {
    let config_path = &settings.config_path;
    if settings.needs_restart {
        restart_warning(config_path)
    } else if settings.shared.is_null() && settings.own.is_null() {
        Verdict::skip("the bundle has no kubelet settings; render it again, and deliver it")
    } else {
        Verdict::pass(format!("{config_path} has the cluster file's settings"))
    }
}

/// Returns `shared` without the fields that the merge patch replaces.
fn without_overridden(shared: &Json, patch: &Json) -> Json {
    let Some(fields) = shared.as_object() else {
        return shared.clone();
    };
    let remaining = fields.iter().filter_map(|(key, value)| match patch.get(key) {
        None => Some((key.clone(), value.clone())),
        Some(nested) if nested.is_object() && value.is_object() => {
            Some((key.clone(), without_overridden(value, nested)))
        }
        Some(_) => None,
    });
    Json::Object(remaining.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::fixture::*;

    fn check_with(shared: Json, own: Json) -> FactResult<Verdict> {
        let settings = KubeletSettings {
            shared,
            own,
            in_config_file: json!({"maxPods": 42, "syncFrequency": "2m0s", "evictionHard": {"a": "1", "b": "2"}}),
            config_path: KUBELET_CONFIG.to_owned(),
            needs_restart: false,
            has_newer_flags: false,
        };
        evaluate(&given!(joined(worker()); kubelet_settings = settings))
    }

    #[test]
    fn the_nodes_own_settings_take_precedence() {
        let shared = || json!({"maxPods": 50, "syncFrequency": "2m", "evictionHard": {"a": "1", "b": "9"}});
        let own = json!({"maxPods": 42, "evictionHard": {"b": "2"}});
        assert_verdict(check_with(shared(), own), Pass, "has the cluster file's");
        assert_verdict(
            check_with(shared(), json!({"maxPods": 42})),
            Warn,
            "differs in evictionHard.b",
        );
        assert_verdict(check_with(shared(), Json::Null), Warn, "upload-config kubelet");
    }

    #[test]
    fn a_nodes_own_setting_needs_no_upload() {
        let verdict = check_with(Json::Null, json!({"failSwapOn": false})).unwrap();
        assert_eq!(verdict.evidence, ["/var/lib/kubelet/config.yaml differs in failSwapOn"]);
        assert!(
            verdict
                .advice
                .unwrap()
                .starts_with("On this host, run `kubeadm upgrade node")
        );
    }

    #[test]
    fn a_bundle_without_the_settings_is_skipped() {
        assert_verdict(check_with(Json::Null, Json::Null), Skip, "has no kubelet settings");
    }
}
