use joinwright_model::names::EtcdMode;
use joinwright_model::versions::{Kubeadm, Version};

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "etcd.version",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "etcd is new enough for kubeadm, and its members agree",
    why: "`kubeadm init` and `kubeadm upgrade` refuse an older etcd that they do not run themselves, and distributions ship \
          older ones. Members may differ by one minor version, and only during an upgrade.",
    fix: "Upgrade etcd, one minor version and one member at a time.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (views, release) = (facts.etcd_views()?, facts.release());
    let oldest = Kubeadm::of(release).oldest_etcd;
    let is_too_old = |version: &str| {
        facts.expected.etcd.mode != EtcdMode::Stacked && Version::find_in(version).is_some_and(|found| found < oldest)
    };
    let problems = views
        .iter()
        .filter(|(_, view)| is_too_old(&view.version))
        .map(|(url, view)| {
            let summary = format!("kubeadm {release} needs etcd {oldest} or later");
            Verdict::fail_or_warn(facts.expected.is_about_to_found(), summary, CHECK.fix)
                .because(format!("{url} runs {}", view.version))
        });
    let versions: std::collections::BTreeSet<_> = views.iter().map(|(_, view)| &view.version).collect();
    let minors = versions
        .iter()
        .filter_map(|version| Some(Version::find_in(version)?.minor));
    let skew = minors.clone().max().unwrap_or(0) - minors.min().unwrap_or(0);
    let skewed = (skew > 0).then(|| {
        Verdict::fail_or_warn(
            skew > 1,
            "the members run different minor versions of etcd",
            "Finish the upgrade.",
        )
        .citing(views.iter().map(|(url, view)| format!("{url} runs {}", view.version)))
    });
    Ok(Verdict::pass(format!("etcd {}", join(versions, " and "))).unless(problems.chain(skewed)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::samples::*;

    #[test]
    fn skew_is_counted_in_minor_versions() {
        let beside = |version: &str| {
            judge(
                &given!(control_plane(); etcd = vec![up(11, &[]), changed(up(12, &[]), |view| view.version = version.into())]),
            )
        };
        says(beside("3.5.31"), Pass, "3.5.30 and 3.5.31");
        says(beside("3.6.5"), Warn, "12:2379 runs 3.6.5");
        says(beside("3.7.0"), Fail, "different minor");
    }
}
