//! Checks the free space and inodes of the file systems that the kubelet, the container runtime and etcd use.

use std::cmp::Reverse;

use crate::checks::prelude::*;
use crate::facts::disks::Disk;
use crate::kube::eviction;

pub const CHECK: Check = Check {
    id: "host.disk",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "There is enough free disk space, and there are enough free inodes",
    why: "When free space or free inodes fall below the kubelet's `evictionHard` thresholds, it evicts pods and \
          accepts no new ones. By default, 10% of the kubelet's file system must be free, as must 15% of the file \
          system with the images, and 5% of the inodes. etcd stops when its disk is full. Whatever the thresholds, \
          this check warns if less than 2 GiB is free.",
    fix: "Free some space, or grow the file system. On a very large disk, set `evictionHard` to a size instead of a \
          percentage.",
    preconditions: &[],
    evaluate,
};

const GIB: u64 = 1 << 30;
/// Enough for a node's own images, or for etcd's default quota.
const WARN_BELOW_BYTES: u64 = 2 * GIB;
/// etcd allocates two log files of 64 MB when it starts.
const FAIL_BELOW_BYTES: u64 = 128_000_000;
const FAIL_BELOW_INODES: u64 = 100;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let disks = facts.disks()?;
    let Some(fullest) = disks.iter().min_by_key(|disk| disk.bytes.free) else {
        return Ok(Verdict::skip("no data directory of the kubelet or of etcd is known"));
    };

    let mut problems = Vec::new();
    for disk in disks {
        if let Some(problem) = Verdict::problem_or_unknown(check_disk(facts, disk)) {
            problems.push((disk.device, problem));
        }
    }
    // Several directories may be on one file system. Report only its worst problem.
    problems.sort_by_key(|(device, problem)| (*device, Reverse(problem.status)));
    problems.dedup_by_key(|(device, _)| *device);

    let summary = format!(
        "{} has the least free space, {}",
        fullest.path,
        format_gib(fullest.bytes.free)
    );
    Ok(Verdict::pass(summary).or_worst_of(problems.into_iter().map(|(_, problem)| problem)))
}

fn check_disk(facts: &Facts, disk: &Disk) -> FactResult<Option<Verdict>> {
    if let Some(problem) = check_eviction_thresholds(facts, disk)? {
        return Ok(Some(problem));
    }

    let advice = "Free some space, or grow the file system.";
    // The total is 0 on a file system that creates inodes on demand.
    if disk.inodes.total > 0 && disk.inodes.free < FAIL_BELOW_INODES {
        return Ok(Some(Verdict::fail(describe_inodes(disk), advice)));
    }
    if disk.bytes.free < WARN_BELOW_BYTES {
        let is_failure = disk.bytes.free < FAIL_BELOW_BYTES;
        return Ok(Some(Verdict::fail_or_warn(is_failure, describe_space(disk), advice)));
    }
    Ok(None)
}

/// Finds a file system that is so full that the kubelet evicts pods.
fn check_eviction_thresholds(facts: &Facts, disk: &Disk) -> FactResult<Option<Verdict>> {
    let Some(signal_prefix) = disk.purpose.eviction_signal_prefix() else {
        return Ok(None);
    };
    let kubelet_settings = &facts.kubelet_config()?.settings;

    for (resource, amount, summary) in [
        ("available", disk.bytes, describe_space(disk)),
        ("inodesFree", disk.inodes, describe_inodes(disk)),
    ] {
        // The kubelet's name for the threshold, such as `nodefs.available`.
        let signal = format!("{signal_prefix}.{resource}");
        if let Some(limit) = eviction::hard_threshold(kubelet_settings, &signal)
            && amount.total > 0
            && eviction::parse_threshold(limit, amount.total).is_some_and(|minimum| amount.free < minimum)
        {
            let evidence = format!("the kubelet evicts pods below {signal} {limit}");
            return Ok(Some(Verdict::fail(summary, CHECK.fix).with_evidence(evidence)));
        }
    }
    Ok(None)
}

fn describe_space(disk: &Disk) -> String {
    let free = format_gib(disk.bytes.free);
    let total = format_gib(disk.bytes.total);
    format!("{} has {free} free of {total}", disk.path)
}

fn describe_inodes(disk: &Disk) -> String {
    format!(
        "{} has {} free inodes of {}",
        disk.path, disk.inodes.free, disk.inodes.total
    )
}

fn format_gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / GIB as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::disks::{Capacity, DiskPurpose};
    use crate::facts::kubelet::KubeletConfig;

    /// A file system of 100 GiB that has no limit on inodes.
    fn disk(purpose: DiskPurpose, free_gib: u64) -> Disk {
        Disk {
            path: "/d".into(),
            purpose,
            device: 1,
            bytes: Capacity {
                free: free_gib * GIB,
                total: 100 * GIB,
            },
            inodes: Capacity { free: 0, total: 0 },
        }
    }

    /// Runs the check with this `nodefs.available` as the only threshold, or with the kubelet's defaults for `None`.
    fn check_with(disk: Disk, nodefs_available: Option<&str>) -> FactResult<Verdict> {
        let mut kubelet = KubeletConfig::default();
        kubelet.settings.eviction_hard =
            nodefs_available.map(|limit| [("nodefs.available".into(), limit.into())].into());
        evaluate(&given!(worker(); disks = vec![disk], kubelet_config = kubelet))
    }

    #[test]
    fn the_kubelets_default_thresholds_apply() {
        assert_verdict(check_with(disk(DiskPurpose::Kubelet, 12), None), Pass, "12.0 GiB");
        assert_verdict(
            check_with(disk(DiskPurpose::Images, 12), None),
            Fail,
            "imagefs.available 15%",
        );

        let mut few_inodes = disk(DiskPurpose::Kubelet, 50);
        few_inodes.inodes = Capacity {
            free: 400,
            total: 10_000,
        };
        assert_verdict(check_with(few_inodes, None), Fail, "400 free inodes");
    }

    #[test]
    fn the_other_defaults_stay_if_the_kubelet_merges_them() {
        let settings = serde_json::json!({
            "evictionHard": {"nodefs.available": "5Gi"},
            "mergeDefaultEvictionSettings": true,
        });
        let kubelet = KubeletConfig {
            settings: serde_json::from_value(settings).unwrap(),
            ..KubeletConfig::default()
        };
        let facts = given!(worker(); disks = vec![disk(DiskPurpose::Images, 12)], kubelet_config = kubelet);
        assert_verdict(evaluate(&facts), Fail, "imagefs.available 15%");
    }

    #[test]
    fn a_configured_threshold_replaces_the_defaults() {
        assert_verdict(check_with(disk(DiskPurpose::Images, 12), Some("5Gi")), Pass, "");
        assert_verdict(
            check_with(disk(DiskPurpose::Kubelet, 4), Some("4.5Gi")),
            Fail,
            "nodefs.available 4.5Gi",
        );
        // For the kubelet, 100% turns the threshold off.
        assert_verdict(check_with(disk(DiskPurpose::Kubelet, 4), Some("100%")), Pass, "");
    }

    #[test]
    fn little_space_for_etcd_is_a_warning() {
        assert_verdict(check_with(disk(DiskPurpose::Etcd, 1), None), Warn, "1.0 GiB free");
    }
}
