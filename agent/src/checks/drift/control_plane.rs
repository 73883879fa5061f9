//! Checks that this control plane's static pods and certificates have the cluster file's settings.

use joinwright_model::report::CAUSE_SUFFIX;

use super::CONVERGE_ADVICE;
use crate::checks::prelude::*;
use crate::facts::drift::versions::OTHER_VERSION;

pub const CHECK: Check = Check {
    id: "drift.control-plane",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The static pods and their certificates have the settings in the cluster file",
    why: "kubeadm writes the static pods' manifests and certificates at the join, and nothing updates them later. This \
          check has kubeadm generate the manifests from the bundle, in a temporary folder. It compares them with the \
          host's manifests, apart from the probes and ports, and their images and flags with the running \
          containers. That includes the API server's list of etcd members. It also finds a pod that started before a \
          certificate or one of the cluster file's `files` changed, and compares the names in the certificates of the \
          API server and of a stacked etcd. The finding shows no flag's value, since that may be secret.",
    fix: CONVERGE_ADVICE,
    preconditions: &[
        Precondition::IsControlPlane,
        Precondition::HasBundle,
        Precondition::HasJoined,
    ],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    if facts.is_control_plane_at_other_version()? {
        return Ok(Verdict::skip(format!("{OTHER_VERSION}; drift.versions{CAUSE_SUFFIX}")));
    }
    let mut differences = Vec::new();
    for pod in facts.static_pod_drift()? {
        differences.extend(&pod.differences);
    }
    for certificate in facts.certificate_drift()? {
        differences.extend(&certificate.differences);
    }
    if differences.is_empty() {
        return Ok(Verdict::pass(
            "the static pods and their certificates have the cluster file's settings",
        ));
    }
    Ok(
        Verdict::warn("the control plane's settings differ from the cluster file", CHECK.fix)
            .with_evidence_lines(differences),
    )
}
