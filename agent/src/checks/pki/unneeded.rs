//! Checks that this host has no private key that its roles do not need.

use joinwright_model::numbered_steps;

use crate::checks::prelude::*;
use crate::facts::unneeded_keys::RemovalSafety;

pub const CHECK: Check = Check {
    id: "pki.unneeded",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The host has no key that its roles do not need",
    why: "Anyone who breaks into a worker that has a CA's key, or a key for etcd, controls the cluster. Such keys are \
          left behind when a node loses a role, or when someone copies /etc/kubernetes/pki to every host. This check \
          takes the node's roles from its bundle (the files that `joinwright render` makes for it).",
    fix: "Run `joinwright-agent apply` with the node's bundle. It deletes the keys, and keeps no copy for a rollback.",
    preconditions: &[Precondition::HasBundle],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let roles = join(facts.expected.roles.iter(), " and ");
    let mut problems = Vec::new();
    for key in facts.unneeded_keys()? {
        let summary = format!("this host has keys that it does not need as {roles}");
        let advice = removal_advice(&facts.expected.name, key.removal_safety);
        problems.push(Verdict::fail(summary, advice).with_evidence(&key.path));
    }
    Ok(Verdict::pass(format!("this host has only the keys that it needs as {roles}")).or_worst_of(problems))
}

/// How to remove a key from this host, which is called `name`.
fn removal_advice(name: &str, removal: RemovalSafety) -> String {
    match removal {
        RemovalSafety::Safe => CHECK.fix.to_owned(),
        RemovalSafety::EtcdStillRuns => numbered_steps(
            &format!("{name} still runs etcd. To remove its member and its keys:"),
            [
                format!("On another etcd member, run `joinwright-agent etcd remove {name}`."),
                format!("On {name}, run `systemctl disable --now etcd`."),
                format!("On {name}, run `joinwright-agent apply BUNDLE`."),
            ],
        ),
        RemovalSafety::ControlPlaneStillRuns => numbered_steps(
            &format!("{name} still runs a control plane. Give it that role again in the cluster file, or remove it:"),
            [
                format!("On another control plane, run `joinwright-agent node remove {name}`."),
                format!("On {name}, run `joinwright-agent reset`."),
            ],
        ),
        RemovalSafety::MayBelongToOtherCluster => {
            "Make sure that you have a copy of the keys elsewhere, and then delete them.".to_owned()
        }
    }
}
