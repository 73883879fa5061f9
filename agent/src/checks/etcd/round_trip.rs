use super::milliseconds;
use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "etcd.round-trip",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "The members are within a heartbeat of each other",
    why: "etcd's heartbeat should be about the round trip between members, and its election timeout ten times that. This \
          takes the median of each member's own measurements, and the heartbeat of this host's member.",
    fix: "Move the members closer, or raise `heartbeat-interval` and `election-timeout` on all of them alike.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let roster = facts.roster()?;
    let own = facts
        .etcd_settings()
        .ok()
        .and_then(|local| local.as_ref()?.config.heartbeat());
    let heartbeat = own.unwrap_or(100) as f64 / 1000.0;
    let whose = if own.is_some() {
        "the heartbeat"
    } else {
        "etcd's default heartbeat"
    };
    let (mut longest, mut problems) = (None::<f64>, Vec::new());
    for (url, view) in facts.etcd_views()? {
        let metrics = super::metrics(url, view).inspect_err(|unread| problems.push(unread.clone().into()));
        for (to, histogram) in metrics
            .iter()
            .flat_map(|metrics| &metrics.round_trips)
            .filter(|(to, _)| roster.seat(**to).is_some())
        {
            let Some((over, within)) = histogram.quantile(0.5) else {
                continue;
            };
            longest = Some(longest.unwrap_or(within).max(within));
            problems.extend((over >= heartbeat).then(|| {
                Verdict::warn(
                    format!(
                        "a round trip between members takes longer than {whose} of {}",
                        milliseconds(heartbeat)
                    ),
                    CHECK.fix,
                )
                .because(format!(
                    "from {} to {} it takes over {}",
                    super::who(url, view),
                    roster.label(*to),
                    milliseconds(over)
                ))
            }));
        }
    }
    let fine = match longest {
        Some(time) => Verdict::pass(format!(
            "round trips take at most {}; {whose} is {}",
            milliseconds(time),
            milliseconds(heartbeat)
        )),
        None if roster.seats.len() == 1 => Verdict::skip("there is one member"),
        None => Verdict::skip("the members have not measured it yet"),
    };
    Ok(fine.unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::Id;
    use crate::etcd::metrics::Histogram;
    use crate::etcd::samples::*;

    #[test]
    fn the_median_to_a_current_member_counts() {
        let with = |to, quick| {
            let histogram = Histogram(vec![(0.0064, quick), (0.1024, quick), (0.2048, 10.0)]);
            judge(
                &given!(control_plane(); etcd = vec![measured(up(11, &voters(2)), |it| it.round_trips = [(Id(to), histogram)].into())]),
            )
        };
        says(with(12, 6.0), Pass, "at most 6.4 ms");
        says(with(12, 4.0), Warn, "from cp1 (b) to cp2 (c) it takes over 102.4 ms");
        says(with(99, 4.0), Skip, "not measured");
    }
}
