//! Checks that etcd, containerd and kube-proxy have restarted since their settings changed.

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "drift.services",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "etcd under systemd, containerd and kube-proxy have restarted since their settings changed",
    why: "These read their settings only when they start, and delivering a bundle restarts nothing. This check \
          compares the time at which each started with the times of its files: etcd's config, unit and CA, \
          containerd's files for `proxy` and `registryMirrors`, and kube-proxy's copy of its ConfigMap. So a change \
          that was taken back counts too, until the next restart.",
    fix: "Run `joinwright-agent converge` on each node.",
    preconditions: &[Precondition::HasBundle, Precondition::HasJoined],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let drift = facts.service_drift()?;
    let mut problems = Vec::new();
    for (name, differences) in [
        ("etcd", &drift.etcd),
        ("containerd", &drift.containerd),
        ("kube-proxy", &drift.kube_proxy),
    ] {
        if !differences.is_empty() {
            problems.push(
                Verdict::warn(
                    format!("{name} has not restarted since its settings changed"),
                    CHECK.fix,
                )
                .with_evidence_lines(differences),
            );
        }
    }
    Ok(Verdict::pass("no service has started before its settings changed").or_worst_of(problems))
}
