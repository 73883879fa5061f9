use crate::checks::prelude::*;
use crate::facts::host::{Amount, Disk};
use crate::kube::eviction;
use crate::kube::eviction::threshold;

/// Room for a node's own images, or for etcd's default quota.
const COMFORTABLE: u64 = 2 << 30;
/// etcd sets aside two log files of 64 MB as it starts.
const ETCD_TO_START: u64 = 128_000_000;

pub const CHECK: Check = Check {
    id: "host.disk",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "There is free disk space, and there are free inodes",
    why: "Below its `evictionHard` thresholds the kubelet evicts pods and takes no new ones: by default 10% of its own file \
          system, 15% of the one with the images, and 5% of the inodes. etcd stops when its disk is full.",
    fix: "Free some space, or grow the file system. On a very large disk, set `evictionHard` to a size.",
    preconditions: &[],
    judge,
};

fn gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

fn problem(facts: &Facts, disk: &Disk) -> Fact<Option<Verdict>> {
    let free = format!(
        "{} has {} free of {}",
        disk.path,
        gib(disk.bytes.free),
        gib(disk.bytes.total)
    );
    let free_inodes = format!(
        "{} has {} free inodes of {}",
        disk.path, disk.inodes.free, disk.inodes.total
    );
    if let Some(name) = disk.purpose.eviction_signal() {
        let limits: [(_, Amount, _); 2] = [
            ("available", disk.bytes, &free),
            ("inodesFree", disk.inodes, &free_inodes),
        ];
        for (signal, amount, summary) in limits {
            let signal = format!("{name}.{signal}");
            let limit = eviction::limit(&facts.kubelet()?.settings, &signal);
            let is_below = |limit: &&str| {
                amount.total > 0 && threshold(limit, amount.total).is_some_and(|least| amount.free < least)
            };
            if let Some(limit) = limit.filter(is_below) {
                return Ok(Some(
                    Verdict::fail(summary, CHECK.fix)
                        .because(format!("the kubelet evicts pods below {signal} {limit}")),
                ));
            }
        }
    }
    let advice = "Free some space, or grow the file system.";
    Ok(if disk.inodes.total > 0 && disk.inodes.free < 100 {
        Some(Verdict::fail(free_inodes, advice))
    } else {
        (disk.bytes.free < COMFORTABLE).then(|| Verdict::fail_or_warn(disk.bytes.free < ETCD_TO_START, free, advice))
    })
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let disks = facts.disks()?;
    let Some(fullest) = disks.iter().min_by_key(|disk| disk.bytes.free) else {
        return Ok(Verdict::skip("no folder of the kubelet or of etcd is known"));
    };
    let mut problems: Vec<_> = disks
        .iter()
        .filter_map(|disk| Some((disk.device, Verdict::of_part(problem(facts, disk))?)))
        .collect();
    problems.sort_by_key(|(device, verdict)| (*device, std::cmp::Reverse(verdict.status)));
    problems.dedup_by_key(|(device, _)| *device);
    let summary = format!("at least {} are free, at {}", gib(fullest.bytes.free), fullest.path);
    Ok(Verdict::pass(summary).unless(problems.into_iter().map(|(_, verdict)| verdict)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::host::DiskUse;
    use crate::facts::kubelet::Setup;

    fn with(purpose: DiskUse, free_gib: u64, inodes: (u64, u64), set: Option<&str>) -> Fact<Verdict> {
        let (bytes, inodes) = (
            Amount {
                free: free_gib << 30,
                total: 100 << 30,
            },
            Amount {
                free: inodes.0,
                total: inodes.1,
            },
        );
        let mut kubelet = Setup::default();
        kubelet.settings.eviction_hard = set.map(|limit| [("nodefs.available".into(), limit.into())].into());
        judge(
            &given!(worker(); disks = vec![Disk { path: "/d".into(), purpose, device: 1, bytes, inodes }], kubelet = kubelet),
        )
    }

    #[test]
    fn the_limits_are_the_kubelets() {
        says(with(DiskUse::Kubelet, 12, (0, 0), None), Pass, "12.0 GiB");
        says(with(DiskUse::Images, 12, (0, 0), None), Fail, "imagefs.available 15%");
        says(with(DiskUse::Images, 12, (0, 0), Some("5Gi")), Pass, "");
        says(
            with(DiskUse::Kubelet, 4, (0, 0), Some("4.5Gi")),
            Fail,
            "nodefs.available 4.5Gi",
        );
        says(with(DiskUse::Kubelet, 4, (0, 0), Some("100%")), Pass, "");
        says(with(DiskUse::Kubelet, 50, (400, 10_000), None), Fail, "400 free inodes");
        says(with(DiskUse::Etcd, 1, (0, 0), None), Warn, "1.0 GiB free");
    }
}
