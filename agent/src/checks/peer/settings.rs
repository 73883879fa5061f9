//! Compares the cluster-wide settings in this node's bundle with those in the bundles of its peers.

use std::collections::BTreeMap;

use joinwright_model::immutable::{self, ImmutableSetting};
use joinwright_model::plan::{ClusterNode, Plan};

use super::common::{SummaryPhrases, check_each_peer};
use crate::checks::prelude::*;
use crate::peer::probing::ProbeResult;

pub const CHECK: Check = Check {
    id: "peer.settings",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The other nodes' bundles have the same cluster-wide settings as this node's",
    why: "`joinwright render` makes each node's files, its bundle, from the cluster file (the YAML file that \
          describes the cluster). A bundle that was rendered from an older cluster file, or from a teammate's copy, \
          may have other subnets, another CNI or other etcd timings. This check compares such settings with the other \
          nodes' agents. It does not compare the list of nodes, so adding a node does not affect it.",
    fix: "Render all bundles from one cluster file, and deliver each node's bundle to its host.",
    preconditions: &[Precondition::HasBundle, Precondition::HasPeers],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let local_settings = facts
        .expected
        .plan_from_bundle()
        .map(Plan::cluster_wide_settings)
        .unwrap_or_default();
    let phrases = SummaryPhrases {
        activity: "comparing settings",
        pass_prefix: "the settings match those of",
    };
    check_each_peer(facts, phrases, |peer, result| {
        compare_settings(facts, &local_settings, peer, result)
    })
}

/// Reports each setting that both bundles have, with different values.
fn compare_settings(
    facts: &Facts,
    local_settings: &BTreeMap<String, String>,
    peer: &ClusterNode,
    result: &ProbeResult,
) -> Vec<Verdict> {
    // A node that is joining has to agree with the control planes and etcd members. A joined node can carry on even
    // if its peers differ, because it refuses any bundle that changes an immutable setting (one fixed by the join).
    let can_do_without_peer = facts.expected.has_joined() || peer.roles.is_worker_only();

    let peer_settings = &result.check_in.reply.settings;
    let mut problems = Vec::new();
    for (key, local_value) in local_settings {
        if let Some(peer_value) = peer_settings.get(key)
            && peer_value != local_value
        {
            // Only an immutable, cluster-wide setting must agree. Other settings differ while new bundles are being
            // delivered.
            let must_agree = immutable::find_setting(key).is_some_and(ImmutableSetting::is_cluster_wide);
            let summary = describe_difference(key, local_value, peer, peer_value);
            problems.push(
                Verdict::fail_or_warn(must_agree, summary, CHECK.fix).only_warn_in_bootstrap_if(can_do_without_peer),
            );
        }
    }
    problems
}

/// Says how a setting differs. It cannot say which bundle is older, because the agents do not exchange that.
fn describe_difference(key: &str, local_value: &str, peer: &ClusterNode, peer_value: &str) -> String {
    let peer_name = &peer.name;
    if !is_digest(local_value) && !is_digest(peer_value) {
        return format!("{key} is {local_value} here, and {peer_value} on {peer_name}");
    }

    let setting = match key {
        "CA" => "the cluster's CA",
        // One digest covers these three.
        "kubeadm" => "kubeadm.kubeletConfiguration, kubeadm.kubeProxyConfiguration or kubeadm.skipPhases",
        _ => key,
    };
    format!("{peer_name}'s bundle differs from this host's in {setting}")
}

/// Whether a value is a digest, which is not worth showing. The agents send large or secret settings as digests.
fn is_digest(value: &str) -> bool {
    value.starts_with("digest ") || value.starts_with("sha256:")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::checks::peer::samples::facts_after_probe;

    fn check_with_peer_setting(key: &str, value: &str) -> FactResult<Verdict> {
        evaluate(&facts_after_probe(|result| {
            result.check_in.reply.settings.insert(key.into(), value.into());
        }))
    }

    #[test]
    fn a_differing_setting_is_shown_with_both_values() {
        assert_verdict(check_with_peer_setting("kubernetes.version", "1.34.3"), Pass, "1 peer");
        assert_verdict(
            check_with_peer_setting("kubernetes.version", "1.34.4"),
            Warn,
            "kubernetes.version is 1.34.3 here, and 1.34.4 on cp1",
        );
    }

    #[test]
    fn digests_are_not_shown() {
        let expected = worker();
        let cp1 = &expected.peers()[0];
        assert_eq!(
            describe_difference("firewall.extraPorts", "digest 2254b5", cp1, "digest 4f53cd"),
            "cp1's bundle differs from this host's in firewall.extraPorts"
        );
        assert_eq!(
            describe_difference("CA", "sha256:0", cp1, "sha256:1"),
            "cp1's bundle differs from this host's in the cluster's CA"
        );
    }
}
