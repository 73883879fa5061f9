use joinwright_model::versions::Version;

use crate::checks::prelude::*;

const KUBELET_MAY_LAG: u32 = 3;

pub const CHECK: Check = Check {
    id: "runtime.version-skew",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "kubeadm and the kubelet are within version skew of the cluster",
    why: "A node must join with the kubeadm minor version that last created or upgraded the cluster. The kubelet may be up to \
          three minor versions older than the API server, and never newer. The live cluster counts; until it answers, the plan.",
    fix: "Install the cluster's version of kubeadm and the kubelet, and hold the packages.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let expected = &facts.expected;
    let missing = || FactError::after("runtime.kubernetes", "kubeadm or the kubelet is not installed");
    let kubelet = facts.kubelet_version()?.ok_or_else(missing)?;
    let kubeadm = if expected.has_joined() {
        None
    } else {
        Some(facts.kubeadm_version()?.ok_or_else(missing)?)
    };
    let live = expected
        .endpoint
        .as_ref()
        .and_then(|_| facts.running_api().ok()?.version);
    let (cluster, source): (Version, _) = match (live, expected.version.filter(|_| !expected.has_joined()), kubeadm) {
        (Some(live), ..) => (live, "the live cluster"),
        (None, Some(planned), _) => (planned, "the plan"),
        (None, None, Some(kubeadm)) => (kubeadm, "kubeadm"),
        (None, None, None) => {
            return Err(FactError::after(
                "cluster.api",
                "the API server does not say its version",
            ));
        }
    };
    let advice = format!("Install kubeadm and the kubelet {cluster}.");
    let mut problems = Vec::new();
    if let Some(kubeadm) = kubeadm.filter(|kubeadm| kubeadm.minor != cluster.minor) {
        problems.push(Verdict::fail(
            format!("kubeadm is {kubeadm}, and {source} is {cluster}"),
            &advice,
        ));
    }
    if kubelet.minor > cluster.minor || kubelet.minor + KUBELET_MAY_LAG < cluster.minor {
        let side = if kubelet.minor > cluster.minor {
            "newer than"
        } else {
            "too far behind"
        };
        problems.push(Verdict::fail(
            format!("the kubelet is {kubelet}, which is {side} {source}'s {cluster}"),
            &advice,
        ));
    }
    let kubeadm = kubeadm
        .map(|kubeadm| format!("kubeadm {kubeadm} and "))
        .unwrap_or_default();
    Ok(Verdict::pass(format!("{kubeadm}the kubelet {kubelet}, against {source}'s {cluster}")).unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::api::Server;

    #[test]
    fn the_live_cluster_counts_before_the_plan() {
        let with = |expected, kubeadm: &str, kubelet: &str, live: &str| {
            let api = Ok(Server {
                version: live.parse().ok(),
                clock_lead: None,
            });
            judge(
                &given!(expected; kubeadm_version = kubeadm.parse().ok(), kubelet_version = kubelet.parse().ok(), api = api),
            )
        };
        says(with(worker(), "1.34.0", "1.31.9", ""), Pass, "the plan's 1.34.3");
        says(
            with(worker(), "1.34.3", "1.34.3", "1.33.4"),
            Fail,
            "kubeadm is 1.34.3, and the live cluster is 1.33.4",
        );
        says(with(worker(), "1.34.3", "1.30.0", ""), Fail, "too far behind");
        says(with(joined(worker()), "1.36.0", "1.35.0", "1.35.2"), Pass, "1.35.2");
        says(with(joined(worker()), "1.36.0", "1.36.0", "1.35.2"), Fail, "newer than");
    }
}
