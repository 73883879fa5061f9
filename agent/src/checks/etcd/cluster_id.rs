use crate::checks::prelude::*;
use crate::etcd::roster::{ClusterStatus, NoClusterStatus};

pub const CHECK: Check = Check {
    id: "etcd.cluster-id",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "All endpoints belong to one etcd cluster",
    why: "A member whose initial cluster or token differs, or that found old data, founds a cluster of its own. So does a \
          lone founder that has lost its data, and with the same id. Each API server then sees a different Kubernetes.",
    fix: "The odd member is the one without your data, which may be the one with a leader. Take a snapshot on each side. \
           On the odd member, stop etcd and move its data aside. Then run `joinwright-agent etcd join --repair` there, or \
           for a stacked member `kubeadm reset` and join again.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let views = facts.etcd_views()?;
    if let Err(ref split @ NoClusterStatus::Split(ref lines)) = ClusterStatus::of(facts.etcd()?) {
        let founded = facts
            .expected
            .etcd
            .founding_id
            .as_ref()
            .map(|id| format!("the plan's members found cluster {id}"));
        return Ok(Verdict::fail(split, CHECK.fix).citing(lines).citing(founded));
    }
    let id = |(url, view): &(_, &crate::etcd::view::View)| {
        view.cluster.ok_or_else(|| {
            FactError::new(format!(
                "{url} has its JSON gateway off, and its peer port does not tell its cluster"
            ))
        })
    };
    let ids = views.iter().map(id).collect::<Fact<Vec<_>>>()?;
    Ok(Verdict::pass(format!(
        "every endpoint that answers is in cluster {}",
        ids[0]
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::Id;
    use crate::etcd::samples::*;

    #[test]
    fn each_endpoints_cluster_is_shown() {
        let with = |cluster| {
            judge(
                &given!(control_plane(); etcd = vec![up(11, &[]), changed(up(12, &[]), |view| view.cluster = cluster)]),
            )
        };
        says(with(Some(Id(0xbad))), Fail, "192.0.2.12:2379 is in cluster bad");
        says(with(None), Unknown, "does not tell its cluster");
    }
}
