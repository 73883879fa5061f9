use crate::checks::prelude::*;
use crate::facts::joined::CONFLICT;

/// Two kubelets meet at nearly every renewal, which is each 10 s. A slow API server causes one now and then.
const MANY_CONFLICTS: usize = 4;

pub const CHECK: Check = Check {
    id: "identity.lease",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Nobody else holds the node's lease",
    why: "Two kubelets with one name both renew its lease, so the Node looks alive whichever of them dies. The lease does not \
          tell them apart, but each finds that the other has written it. This counts those conflicts in the last two minutes \
          of the kubelet's journal.",
    fix: "Find the second host, and run `joinwright-agent reset` on it. The Node's address flips between the two.",
    preconditions: &[Precondition::Kubelet, Precondition::PostJoin, Precondition::Endpoint],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let name = &facts.expected.name;
    let shared = |evidence| Verdict {
        blocked_by: Some("identity.unique"),
        ..Verdict::fail(format!("something else renews the lease of {name}"), CHECK.fix).because(evidence)
    };
    let holder = facts.lease().map(|lease| {
        let other = lease.as_ref().filter(|lease| lease.holder != *name);
        other.map(|lease| shared(format!("its holder is {:?}", lease.holder)))
    });
    let conflicts = facts.lease_conflicts().map(|times| {
        (*times >= MANY_CONFLICTS)
            .then(|| shared(format!("in two minutes the kubelet logged {times} times: {CONFLICT}")))
    });
    Ok(Verdict::pass("the kubelet meets no other holder of its lease")
        .unless([holder, conflicts].into_iter().filter_map(Verdict::of_part)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::api::nodes::Lease;

    #[test]
    fn one_conflict_is_no_clone() {
        let with = |holder: &str, times| {
            let lease = Some(Lease {
                holder: holder.into(),
                ..Lease::default()
            });
            judge(&given!(joined(worker()); lease = lease, lease_conflicts = times))
        };
        says(with("w1", 1), Pass, "no other holder");
        says(with("w1", 11), Fail, "logged 11 times");
        says(with("other", 0), Fail, "its holder is \"other\"");
    }
}
