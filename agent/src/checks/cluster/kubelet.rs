use crate::checks::prelude::*;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;

pub const CHECK: Check = Check {
    id: "cluster.kubelet",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "The kubelet says that it is healthy",
    why: "A kubelet that restarts in a loop, or whose work has stalled, still counts as active to systemd.",
    fix: "Read `journalctl -u kubelet`.",
    preconditions: &[Precondition::Kubelet, Precondition::PostJoin],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    Ok(match facts.kubelet_health()? {
        None => Verdict::skip("its healthzPort is 0"),
        Some(Ok(())) => Verdict::pass("the kubelet's /healthz is ok"),
        Some(Err(RequestError::Connection(Reach::Failed(why)))) => return Err(FactError::new(why)),
        Some(Err(trouble)) => Verdict {
            blocked_by: Some("runtime"),
            ..Verdict::fail("the kubelet is not healthy", CHECK.fix)
                .because(format!("its /healthz: {trouble}"))
                .awaited()
        },
    })
}
