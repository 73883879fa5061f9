use crate::checks::prelude::*;
use crate::etcd::roster::MOST_LAG;

pub const CHECK: Check = Check {
    id: "etcd.lag",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "No member lags behind",
    why: "A member that is more than 1000 entries behind holds up its API server's reads, and would be slow to stand in for \
          another.",
    fix: "If it has just started, wait. Otherwise look at its disk, its CPU and its link to the leader.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let roster = facts.roster()?;
    let lags: Vec<_> = roster
        .seats
        .iter()
        .filter_map(|seat| Some((seat, roster.lag(seat)?)))
        .collect();
    let problems = lags
        .iter()
        .filter(|(_, lag)| *lag > MOST_LAG)
        .map(|(seat, lag)| Verdict {
            blocked_by: seat.view().filter(|view| !view.has_leader).map(|_| "etcd.leader"),
            ..Verdict::warn(format!("{} is {lag} entries behind", seat.member.label()), CHECK.fix)
        });
    let most = lags
        .iter()
        .map(|(_, lag)| *lag)
        .max()
        .ok_or_else(|| FactError::after("etcd.reachable", "no member answers"))?;
    Ok(Verdict::pass(format!("the members that answer are at most {most} entries behind")).unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::samples::*;

    #[test]
    fn lag_is_counted_from_the_newest_commit() {
        let at = |last, index| {
            changed(up(last, &voters(2)), |view| {
                (view.committed, view.applied) = (index, index)
            })
        };
        says(
            judge(&given!(control_plane(); etcd = vec![at(11, 5000), at(12, 4000)])),
            Pass,
            "at most 1000",
        );
        says(
            judge(&given!(control_plane(); etcd = vec![at(11, 5000), at(12, 3999)])),
            Warn,
            "cp2 (c) is 1001 entries behind",
        );
    }
}
