//! Checks that etcd is new enough for kubeadm, and that its members run the same minor version.

use std::collections::BTreeSet;

use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::versions::{FIRST_ETCD_SAFE_BEFORE_3_6, KubeadmRelease, Version};

use super::common::skip_until_etcd_starts;
use crate::checks::prelude::*;
use crate::etcd::endpoint_status::EndpointStatus;

pub const CHECK: Check = Check {
    id: "etcd.version",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "etcd is new enough for kubeadm, and all members run the same minor version",
    why: "`kubeadm init` and `kubeadm upgrade` require a minimum etcd version unless etcd is stacked, and \
          distributions ship older versions. Members may differ by one minor version, and only during an upgrade.",
    fix: "Upgrade etcd one minor version and one member at a time. Before each new minor version, bring every member \
          to the newest patch release of the current one. Going to 3.6 from a release before 3.5.26 can bring back \
          members that were removed.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let endpoints = facts.etcd_endpoint_statuses()?;
    let kubernetes_version = facts.kubernetes_version();
    let min_version = KubeadmRelease::for_version(kubernetes_version).min_etcd_version;

    let mut problems = Vec::new();
    // kubeadm chooses the version of a stacked etcd itself.
    if facts.expected.etcd.mode != EtcdMode::Stacked {
        for (url, status) in &endpoints {
            if Version::find_in(&status.version).is_some_and(|version| version < min_version) {
                let summary = format!("kubeadm {kubernetes_version} needs etcd {min_version} or later");
                let verdict = Verdict::fail_or_warn(facts.expected.is_about_to_init(), summary, CHECK.fix);
                problems.push(verdict.with_evidence(describe_version(url, status)));
            }
        }
    }
    problems.extend(check_version_skew(&endpoints));

    let versions: BTreeSet<_> = endpoints.iter().map(|(_, status)| &status.version).collect();
    Ok(Verdict::pass(format!("etcd {}", join(versions, " and "))).or_worst_of(problems))
}

fn check_version_skew(endpoints: &[(&EtcdUrl, &EndpointStatus)]) -> Option<Verdict> {
    let minor_versions: BTreeSet<_> = endpoints
        .iter()
        .filter_map(|(_, status)| Version::find_in(&status.version))
        .map(|version| version.minor)
        .collect();
    let skew = minor_versions.last()? - minor_versions.first()?;
    if skew == 0 {
        return None;
    }

    let summary = "the members run different minor versions of etcd";
    let evidence = endpoints.iter().map(|(url, status)| describe_version(url, status));
    let mut versions = endpoints
        .iter()
        .filter_map(|(_, status)| Version::find_in(&status.version));
    let has_unsafe_member = versions.any(|version| version.minor == 5 && version < FIRST_ETCD_SAFE_BEFORE_3_6);
    let advice = if has_unsafe_member && minor_versions.contains(&6) {
        format!(
            "Bring each member that runs 3.5 to the newest 3.5 release, at least {FIRST_ETCD_SAFE_BEFORE_3_6}, and \
             only then to 3.6. Otherwise members that were removed can come back."
        )
    } else {
        "Finish the upgrade.".to_owned()
    };
    Some(Verdict::fail_or_warn(skew > 1, summary, advice).with_evidence_lines(evidence))
}

fn describe_version(url: &EtcdUrl, status: &EndpointStatus) -> String {
    format!("{url} runs {}", status.version)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::fixtures::*;

    /// Evaluates the check for one member at 3.5.30, and one at `version`.
    fn check_with_second_version(version: &str) -> FactResult<Verdict> {
        let second = edit_status(healthy_reply(12, &[]), |status| status.version = version.into());
        evaluate(&given!(control_plane(); etcd_replies = vec![healthy_reply(11, &[]), second]))
    }

    #[test]
    fn skew_is_counted_in_minor_versions() {
        assert_verdict(check_with_second_version("3.5.31"), Pass, "3.5.30 and 3.5.31");
        assert_verdict(check_with_second_version("3.6.5"), Warn, "12:2379 runs 3.6.5");
        assert_verdict(check_with_second_version("3.7.0"), Fail, "different minor");
    }

    #[test]
    fn an_early_3_5_must_not_go_straight_to_3_6() {
        let member = |number, version: &str| {
            let reply = healthy_reply(number, &[]);
            edit_status(reply, |status| status.version = version.into())
        };
        let advice = |versions: [&str; 2]| {
            let replies = vec![member(11, versions[0]), member(12, versions[1])];
            evaluate(&given!(control_plane(); etcd_replies = replies))
                .unwrap()
                .advice
                .unwrap()
        };
        assert!(advice(["3.5.16", "3.6.5"]).contains("at least 3.5.26"));
        assert!(advice(["3.5.26", "3.6.5"]).contains("Finish the upgrade."));
        assert!(advice(["3.4.23", "3.5.16"]).contains("Finish the upgrade."));
    }
}
