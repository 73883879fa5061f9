//! Compares the kubelet's settings in the bundle with those that this node's kubelet has.

use serde_json::Value as Json;

use super::{CONVERGE_ADVICE, not_fully_compared};
use crate::checks::prelude::*;
use crate::facts::kubelet_tls::ServingCertificate;
use crate::kube::kubeadm::KUBELET_CONFIG;

pub const CHECK: Check = Check {
    id: "drift.kubelet",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The kubelet runs with the settings and flags in the cluster file",
    why: "kubeadm writes the kubelet's config file and flags at the join, and the kubelet reads them only when it \
          starts. This check has kubeadm generate the config from the bundle, in a temporary folder, and compares it \
          with the host's. It compares `kubeletExtraArgs` with kubeadm-flags.env, and finds files that have changed \
          since the kubelet started. Through a control plane, it also reads the kubelet's live config, in which a flag \
          or a drop-in may override a setting. It shows no values, since they may be secret.",
    fix: CONVERGE_ADVICE,
    preconditions: &[
        Precondition::IsKubernetesNode,
        Precondition::HasBundle,
        Precondition::HasJoined,
    ],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    if facts.kubeadm_settings()?.is_none() {
        return Ok(not_fully_compared(
            "the bundle has no kubelet settings; render it again, and deliver it",
        ));
    }
    let drift = facts.kubelet_drift()?;
    let config_path = &drift.config_path;
    let summary = "the kubelet's settings differ from the cluster file";
    if !drift.differences.is_empty() {
        let advice = if config_path == KUBELET_CONFIG {
            CHECK.fix.to_owned()
        } else {
            format!("kubeadm does not write {config_path}, so edit it yourself, and restart the kubelet.")
        };
        return Ok(Verdict::warn(summary, advice).with_evidence_lines(&drift.differences));
    }
    if !drift.overridden.is_empty() {
        let advice = "Remove the flag or the drop-in that overrides it, and restart the kubelet. `systemctl cat \
                      kubelet` shows where its flags come from.";
        return Ok(Verdict::warn(summary, advice).with_evidence_lines(&drift.overridden));
    }
    if drift.is_live_config_unknown {
        return without_live_config(facts, &drift.wanted_config);
    }
    Ok(Verdict::pass(format!("{config_path} has the cluster file's settings")))
}

/// The verdict if the files agree with the bundle, but a flag or a drop-in may override them unseen.
fn without_live_config(facts: &Facts, config: &Json) -> FactResult<Verdict> {
    for key in ["enableServer", "enableDebuggingHandlers"] {
        if config[key] == false {
            return Ok(not_fully_compared(&format!(
                "with `{key}: false`, the kubelet does not show its live config"
            )));
        }
    }
    if facts.node_state()?.is_none() {
        return Ok(not_fully_compared(
            "no control plane's agent supplies the kubelet's live config",
        ));
    }
    let cause = match facts.kubelet_serving_certificate() {
        Ok(ServingCertificate::NotIssued) => "pki.kubelet-serving",
        _ => "cluster.kubelet",
    };
    Err(FactError::explained_by_check(
        cause,
        "the API server cannot read the kubelet's live config from port 10250 of this node's address",
    ))
}
