use crate::checks::prelude::*;
use crate::facts::unneeded_keys::{Removal, UnneededKey};

pub const CHECK: Check = Check {
    id: "pki.unneeded",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The host holds no key that its roles do not need",
    why: "Whoever breaks into a worker that has a CA's key, or one for etcd, owns the cluster. Such keys stay behind when \
          a node loses a role, or when someone copies /etc/kubernetes/pki to every host.",
    fix: "Run `joinwright-agent apply` with the node's bundle. It deletes them, and keeps no copy for a rollback.",
    preconditions: &[Precondition::Bundle],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (name, roles) = (&facts.expected.name, join(facts.expected.roles.iter(), " and "));
    let problem = |UnneededKey { path, removal }: &UnneededKey| {
        let advice = match removal {
            Removal::Safe => CHECK.fix.to_owned(),
            Removal::EtcdStillRuns => format!(
                "Once `joinwright-agent etcd remove {name}` has removed its member, run `systemctl disable --now etcd` \
                 here, and `joinwright-agent apply`."
            ),
            Removal::ControlPlaneStillRuns => format!(
                "This host still runs a control plane. Give {name} its role back in the cluster file, or run \
                 `joinwright-agent node remove {name}` on another control plane and `joinwright-agent reset` here."
            ),
            Removal::NotOurs => "See that you have a copy elsewhere, and delete them.".to_owned(),
        };
        Verdict::fail(
            format!("this host holds keys that the role {roles} does not need"),
            advice,
        )
        .because(path)
    };
    Ok(Verdict::pass(format!("it holds only the keys of the role {roles}"))
        .unless(facts.unneeded_keys()?.iter().map(problem)))
}
