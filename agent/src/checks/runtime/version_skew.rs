//! Checks the versions of kubeadm and the kubelet against Kubernetes' version skew policy.

use joinwright_model::versions::{MAX_KUBELET_LAG, Version};

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "runtime.version-skew",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "kubeadm and the kubelet are within the allowed version skew of the cluster",
    why: "A node must join with the minor version of kubeadm that last created or upgraded the cluster. The kubelet \
          may be up to three minor versions older than the API server, and never newer. This check compares both \
          programs with the API server's version. If that is not available before the join, it uses the version in \
          the node's bundle (the files that `joinwright render` makes for it).",
    fix: "Install the cluster's version of kubeadm and the kubelet, and hold the packages at that version, for \
          example with `apt-mark hold`.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let not_installed =
        || FactError::explained_by_check("runtime.kubernetes", "kubeadm or the kubelet is not installed");
    let kubelet = facts.kubelet_version()?.ok_or_else(not_installed)?;
    // kubeadm's version matters only for the join.
    let kubeadm = if facts.expected.has_joined() {
        None
    } else {
        Some(facts.kubeadm_version()?.ok_or_else(not_installed)?)
    };
    let (cluster, version_source) = find_cluster_version(facts, kubeadm)?;

    let advice = format!("Install kubeadm and the kubelet {cluster}.");
    let mut problems = Vec::new();
    if let Some(kubeadm) = kubeadm
        && kubeadm.minor != cluster.minor
    {
        let summary = format!("kubeadm is {kubeadm}, but {version_source}'s version is {cluster}");
        problems.push(Verdict::fail(summary, &advice));
    }
    if kubelet.minor > cluster.minor {
        let summary = format!("the kubelet is {kubelet}, which is newer than {version_source}'s {cluster}");
        problems.push(Verdict::fail(summary, &advice));
    } else if kubelet.minor + MAX_KUBELET_LAG < cluster.minor {
        let summary = format!("the kubelet is {kubelet}, which is too far behind {version_source}'s {cluster}");
        problems.push(Verdict::fail(summary, &advice));
    }

    let summary = match kubeadm {
        Some(kubeadm) => {
            format!("kubeadm {kubeadm} and the kubelet {kubelet} are compatible with {version_source}'s {cluster}")
        }
        None => format!("the kubelet {kubelet} is compatible with {version_source}'s {cluster}"),
    };
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// Returns the cluster's version, and the name of its source for messages. It prefers the API server's version. Before
/// the join, it falls back on the bundle's and then on kubeadm's.
fn find_cluster_version(facts: &Facts, kubeadm: Option<Version>) -> FactResult<(Version, &'static str)> {
    let expected = &facts.expected;
    if expected.endpoint.is_some()
        && let Ok(server) = facts.require_api_server()
        && let Some(version) = server.version
    {
        return Ok((version, "the live cluster"));
    }
    if !expected.has_joined()
        && let Some(version) = expected.version
    {
        return Ok((version, "the bundle"));
    }
    match kubeadm {
        Some(version) => Ok((version, "kubeadm")),
        None => Err(FactError::explained_by_check(
            "cluster.api",
            "the API server does not report its version",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::expected::ExpectedState;
    use crate::kube::api::ApiServerInfo;

    fn check_with(
        expected: ExpectedState,
        kubeadm: &str,
        kubelet: &str,
        api_server: Option<&str>,
    ) -> FactResult<Verdict> {
        let server = ApiServerInfo {
            version: api_server.map(|version| version.parse().unwrap()),
            clock_ahead_by: None,
        };
        evaluate(&given!(expected;
            kubeadm_version = kubeadm.parse().ok(),
            kubelet_version = kubelet.parse().ok(),
            api_server = Ok(server),
        ))
    }

    #[test]
    fn the_bundles_version_counts_until_the_cluster_answers() {
        assert_verdict(
            check_with(worker(), "1.34.0", "1.31.9", None),
            Pass,
            "the bundle's 1.34.3",
        );
        assert_verdict(check_with(worker(), "1.34.3", "1.30.0", None), Fail, "too far behind");
        assert_verdict(
            check_with(worker(), "1.34.3", "1.34.3", Some("1.33.4")),
            Fail,
            "kubeadm is 1.34.3, but the live cluster's version is 1.33.4",
        );
    }

    #[test]
    fn after_the_join_only_the_kubelet_is_checked() {
        let check_kubelet = |version| check_with(joined(worker()), "1.36.0", version, Some("1.35.2"));
        assert_verdict(check_kubelet("1.35.0"), Pass, "1.35.2");
        assert_verdict(check_kubelet("1.36.0"), Fail, "newer than");
    }
}
