use indicatif::HumanBytes;

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "etcd.size",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "etcd's database is well within its quota",
    why: "At its quota, 2 GiB by default, etcd stops taking writes. The file counts, and that does not shrink when keys are \
          deleted. This warns at 80% and fails at 95%.",
    fix: "Run `etcdctl defrag` on one member at a time. If most of the file is in use, delete objects or raise \
           `quota-backend-bytes`, to at most 8 GiB.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (mut seen, mut problems) = (Vec::new(), Vec::new());
    for (url, view) in facts.etcd_views()? {
        let quota = super::metrics(url, view).and_then(|metrics| {
            metrics
                .get("etcd_server_quota_backend_bytes")
                .ok_or_else(|| FactError::new(format!("{url} does not tell its quota")))
        });
        problems.extend(Verdict::of_part(quota.map(|quota| {
            let (who, size, used) = (
                super::who(url, view),
                HumanBytes(view.size),
                HumanBytes(view.size_in_use),
            );
            // A negative quota turns it off.
            let (share, limit) = if quota > 0.0 {
                (view.size as f64 / quota, HumanBytes(quota as u64).to_string())
            } else {
                (0.0, "no quota".into())
            };
            let line = format!("{who} has {size} of {limit}, with {used} in use");
            seen.push(line.clone());
            let verdict =
                Verdict::fail_or_warn(share >= 0.95, "etcd's database is near its quota", CHECK.fix).because(line);
            (share >= 0.8).then_some(Verdict {
                blocked_by: Some("etcd.alarms"),
                ..verdict
            })
        })));
    }
    Ok(Verdict::pass("every database is under 80% of its quota")
        .citing(seen)
        .unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::samples::*;

    #[test]
    fn the_file_counts_against_the_quota() {
        let with = |size, quota| {
            let answer = measured(up(11, &voters(1)), |it| {
                it.plain.insert("etcd_server_quota_backend_bytes".into(), quota);
            });
            judge(&given!(control_plane(); etcd = vec![changed(answer, |view| view.size = size)]))
        };
        says(with(79, 100.0), Pass, "79 B of 100 B");
        says(with(80, 100.0), Warn, "defrag");
        says(with(95, 100.0), Fail, "near its quota");
        says(with(95, -1.0), Pass, "no quota");
    }
}
