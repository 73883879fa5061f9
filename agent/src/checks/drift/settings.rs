//! Compares kubeadm's settings in the bundle with the cluster's ConfigMaps.

use joinwright_model::immutable::ImmutableSetting;
use joinwright_model::versions::Version;

use super::CONVERGE_ADVICE;
use crate::checks::prelude::*;
use crate::facts::drift::config_maps::{ConfigMapDrift, configured_version};

pub const CHECK: Check = Check {
    id: "drift.settings",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "kubeadm's ConfigMaps have the settings in the cluster file",
    why: "kubeadm reads its config file once, at `kubeadm init`. Nodes that join or upgrade later get the copy in the \
          ConfigMaps kubeadm-config and kubelet-config, and kube-proxy gets the one in its own ConfigMap. This check \
          compares the three with the cluster file (the YAML file that describes the cluster). The finding shows no \
          values, since they may be secret.",
    fix: "Run `joinwright-agent converge` on each node. If the cluster is newer than the cluster file, as after \
          `kubeadm upgrade`:\n\
          1. In the cluster file, set `kubernetes.version` to the cluster's version.\n\
          2. On your workstation, run `joinwright render cluster.yaml`.\n\
          3. Copy each node's new bundle to its host, and run `joinwright-agent converge BUNDLE` there.",
    preconditions: &[
        Precondition::IsControlPlane,
        Precondition::HasBundle,
        Precondition::HasJoined,
    ],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let config_maps = facts.config_map_drift()?;
    let live_version = config_maps.first().and_then(|drift| configured_version(&drift.live));
    // The other settings are compared once the versions agree, because each version has its own defaults.
    if let Some((wanted, live)) = facts.expected.version.zip(live_version)
        && wanted != live
    {
        return Ok(other_version(wanted, live));
    }
    let problems = config_maps.iter().filter(|drift| !drift.changed_settings.is_empty());
    Ok(Verdict::pass("the live cluster has the cluster file's settings").or_worst_of(problems.map(other_settings)))
}

fn other_version(wanted: Version, live: Version) -> Verdict {
    let advice = if live > wanted {
        format!("Set `kubernetes.version` to {live} in the cluster file, render, and deliver the new bundles.")
    } else {
        CONVERGE_ADVICE.to_owned()
    };
    Verdict::warn(
        format!("the cluster is at {live}, but the cluster file has {wanted}"),
        advice,
    )
}

fn other_settings(drift: &ConfigMapDrift) -> Verdict {
    let advice = match drift.find_immutable_setting() {
        Some(ImmutableSetting { key, reason, .. }) => format!(
            "Do not roll out {key}: {reason}. In the cluster file, set it to the value that the cluster has. Then \
             render, and deliver the new bundles."
        ),
        None => CONVERGE_ADVICE.to_owned(),
    };
    Verdict::warn("the live cluster's settings differ from the cluster file", advice)
        .with_evidence_lines(drift.differences())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::api::CLUSTER_CONFIG;

    /// Evaluates the check for a bundle that has v1.34.3.
    fn check_with(live_version: &str, changed_settings: &[&str]) -> FactResult<Verdict> {
        let drift = ConfigMapDrift {
            stored: CLUSTER_CONFIG,
            wanted: json!({}),
            live: json!({"kubernetesVersion": live_version}),
            changed_settings: changed_settings.iter().map(ToString::to_string).collect(),
        };
        evaluate(&given!(joined(first_control_plane()); config_map_drift = vec![drift]))
    }

    #[test]
    fn only_a_setting_that_may_change_is_to_be_rolled_out() {
        assert_verdict(check_with("v1.34.3", &[]), Pass, "has the cluster file's");
        assert_verdict(check_with("v1.34.3", &["apiServer.extraArgs.v"]), Warn, "converge");
        assert_verdict(
            check_with("v1.34.3", &["networking.podSubnet"]),
            Warn,
            "Do not roll out network.podSubnet",
        );
    }

    #[test]
    fn an_upgraded_cluster_only_warns() {
        assert_verdict(check_with("v1.35.1", &[]), Warn, "Set `kubernetes.version` to 1.35.1");
    }
}
