//! Protects the settings that a node of an adopted cluster got by hand, and that `import` may not have seen.
//!
//! Once the node has agreed with its bundle, a setting that the cluster file lacks has left that file, and is removed.

use std::path::Path;

use joinwright_model::plan::Plan;

use super::action::Action;
use super::plan::ConvergePlan;
use crate::facts::Facts;
use crate::kube::manifest_diff::NOT_IN_CLUSTER_FILE;
use crate::state::HAS_CONVERGED_PATH;

/// Returns a reason to refuse for each setting that the plan would take from the node.
pub fn check(node: &Plan, facts: &Facts, plan: &ConvergePlan) -> Vec<String> {
    if !node.is_adopted() || Path::new(HAS_CONVERGED_PATH).exists() {
        return Vec::new();
    }
    if plan.has(Action::UpgradeControlPlane) {
        return vec![
            "this node was adopted, and an upgrade would drop any hand edit of its static pods without showing it. \
             First run `converge` with the version that the node has"
                .to_owned(),
        ];
    }
    let mut differences: Vec<_> = plan
        .steps
        .iter()
        .filter(|step| matches!(step.action, Action::ReplacePod(_) | Action::ReissueCertificates))
        .flat_map(|step| &step.reasons)
        .collect();
    let changes_kubelet = plan.has(Action::RestartKubelet) || plan.has(Action::UpgradeKubelet);
    if changes_kubelet && let Ok(drift) = facts.kubelet_drift() {
        differences.extend(&drift.differences);
    }
    let losses = differences
        .into_iter()
        .filter(|difference| difference.ends_with(NOT_IN_CLUSTER_FILE));
    losses
        .map(|loss| format!("{loss}. The cluster was adopted, so put that in the cluster file, or remove it by hand"))
        .collect()
}
