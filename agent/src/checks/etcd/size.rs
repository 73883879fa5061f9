//! Checks the size of each etcd member's database against its quota.

use indicatif::HumanBytes;
use joinwright_model::net::EtcdUrl;

use super::common::{describe_endpoint, require_metrics, skip_until_etcd_starts};
use crate::checks::prelude::*;
use crate::etcd::endpoint_status::EndpointStatus;

pub const CHECK: Check = Check {
    id: "etcd.size",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "etcd's database is well within its quota",
    why: "When its database reaches the quota, 2 GiB by default, etcd stops accepting writes. The quota applies to \
          the size of the file, which does not shrink when keys are deleted. This check warns at 80% of the quota, \
          and fails at 95%.",
    fix: "Run `etcdctl defrag` on one member at a time. If most of the file is in use, delete objects or raise \
          `quota-backend-bytes`, to at most 8 GiB.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

const WARN_AT_FRACTION: f64 = 0.8;
const FAIL_AT_FRACTION: f64 = 0.95;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let mut evidence = Vec::new();
    let mut problems = Vec::new();
    for (url, status) in facts.etcd_endpoint_statuses()? {
        let result = check_member(url, status, &mut evidence);
        problems.extend(Verdict::problem_or_unknown(result));
    }
    Ok(Verdict::pass("every database is under 80% of its quota")
        .with_evidence_lines(evidence)
        .or_worst_of(problems))
}

/// Checks one member's database, and adds its size to `evidence`.
fn check_member(url: &EtcdUrl, status: &EndpointStatus, evidence: &mut Vec<String>) -> FactResult<Option<Verdict>> {
    let Some(quota_bytes) = require_metrics(url, status)?.get("etcd_server_quota_backend_bytes") else {
        return Err(FactError::new(format!("{url} does not report its quota")));
    };
    // A negative value turns the quota off.
    let has_quota = quota_bytes > 0.0;
    let quota = if has_quota {
        format!("of {}", HumanBytes(quota_bytes as u64))
    } else {
        "and no quota".to_owned()
    };
    let size_line = format!(
        "{} has {} {quota}, with {} in use",
        describe_endpoint(url, status),
        HumanBytes(status.db_size),
        HumanBytes(status.db_size_in_use)
    );
    evidence.push(size_line.clone());

    let fraction = status.db_size as f64 / quota_bytes;
    if !has_quota || fraction < WARN_AT_FRACTION {
        return Ok(None);
    }
    let summary = "etcd's database is near its quota";
    let verdict = Verdict::fail_or_warn(fraction >= FAIL_AT_FRACTION, summary, CHECK.fix);
    Ok(Some(verdict.with_evidence(size_line).explained_by_check("etcd.alarms")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::fixtures::*;

    fn check_with(file_bytes: u64, quota_bytes: f64) -> FactResult<Verdict> {
        let reply = edit_status(healthy_reply(11, &voters(1)), |status| status.db_size = file_bytes);
        let reply = edit_metrics(reply, |metrics| {
            let gauge = "etcd_server_quota_backend_bytes";
            metrics.unlabelled.insert(gauge.into(), quota_bytes);
        });
        evaluate(&given!(control_plane(); etcd_replies = vec![reply]))
    }

    #[test]
    fn the_size_of_the_file_is_compared_with_the_quota() {
        assert_verdict(check_with(79, 100.0), Pass, "79 B of 100 B");
        assert_verdict(check_with(80, 100.0), Warn, "defrag");
        assert_verdict(check_with(95, 100.0), Fail, "near its quota");
        assert_verdict(check_with(95, -1.0), Pass, "no quota");
    }
}
