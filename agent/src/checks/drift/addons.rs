//! Checks that the bundle's manifests have been applied to the cluster.

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "drift.addons",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The manifests of the CNI plugin and of `addons` have been applied",
    why: "`bootstrap` and `converge` apply a manifest when it has changed, and record that in the ConfigMap \
          kube-system/joinwright-addons. `apply` only installs the file, and the API server may reject an object. This \
          check compares the bundle with that record. It does not notice an object that was edited or deleted later.",
    fix: "Run `joinwright-agent converge` on a control plane.",
    preconditions: &[
        Precondition::IsControlPlane,
        Precondition::HasAddons,
        Precondition::HasJoined,
    ],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let record = facts.applied_addons()?;
    let bundle = facts.expected.bundle().ok_or(FactError::new("there is no bundle"))?;
    let manifest = &bundle.manifest;

    let missing = record.missing(manifest);
    if missing.is_empty() {
        let manifests = pluralise(manifest.plan.addons.len(), "manifest");
        return Ok(Verdict::pass(format!("the cluster has had the bundle's {manifests}")));
    }
    let names = join(missing.iter().map(|addon| &addon.name), ", ");
    if record.is_newer_than(manifest) {
        let summary = format!("a newer bundle has replaced this one's {names}");
        return Ok(Verdict::warn(summary, "Deliver the latest bundle to this host."));
    }
    Ok(Verdict::warn(
        format!("the cluster does not have the bundle's version of {names}"),
        CHECK.fix,
    ))
}
