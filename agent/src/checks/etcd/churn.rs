use std::time::Duration;

use crate::checks::prelude::*;
use crate::facts::etcd::terms::WINDOW;

pub const CHECK: Check = Check {
    id: "etcd.churn",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "etcd's leader stays put",
    why: "Each election stalls writes. A high raft term only shows that there were many once, so this goes by their rate: \
          five or more, and one in two hours or more since a member started. A run that looks repeatedly warns of four \
          terms within 15 minutes, and passes once that long has been quiet. The API server's log lines about `passthrough` \
          and `pick_first` are routine, and no sign of it.",
    fix: "The usual causes are a slow disk (etcd.fsync), a long round trip (etcd.round-trip), a starved CPU, and an \
           election timeout too short for those.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

/// A rolling restart of three members stays below both.
const MANY_CHANGES: f64 = 5.0;
const MANY_TERMS: u64 = 4;
const CALM_GAP: Duration = Duration::from_secs(2 * 3600);

fn roughly(time: Duration) -> String {
    let units = [
        (48 * 3600, 24 * 3600, "day"),
        (2 * 3600, 3600, "hour"),
        (120, 60, "minute"),
    ];
    let (_, unit, name) = units
        .into_iter()
        .find(|(least, ..)| time.as_secs() >= *least)
        .unwrap_or((0, 1, "second"));
    count((time.as_secs() / unit) as usize, name)
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (views, rise) = (facts.etcd_views()?, facts.term_rise()?);
    let churn = |evidence| Verdict::warn("etcd keeps electing new leaders", CHECK.fix).because(evidence);
    let watched = format!("the term has risen by {} in {}", rise.terms, roughly(rise.over));
    if rise.terms >= MANY_TERMS {
        return Ok(churn(watched));
    }
    if rise.over >= WINDOW && rise.terms == 0 {
        return Ok(Verdict::pass(watched));
    }
    let (mut seen, mut problems) = (Vec::new(), Vec::new());
    for (url, view) in &views {
        let counters = super::metrics(url, view).and_then(|metrics| {
            let both = metrics.get("etcd_server_leader_changes_seen_total").zip(metrics.uptime);
            both.ok_or_else(|| FactError::new(format!("{url} does not count its leaders")))
        });
        problems.extend(Verdict::of_part(counters.map(|(leaders, uptime)| {
            // The first leader that it saw was no change.
            let changes = (leaders - 1.0).max(0.0);
            let line = format!(
                "{} has seen {} in {}",
                super::who(url, view),
                count(changes as usize, "new leader"),
                roughly(uptime)
            );
            seen.push(line.clone());
            (changes >= MANY_CHANGES && uptime.as_secs_f64() / changes <= CALM_GAP.as_secs_f64()).then(|| churn(line))
        })));
    }
    let term = views
        .iter()
        .filter_map(|(_, view)| view.term)
        .max()
        .map_or(String::new(), |term| format!(", at term {term}"));
    Ok(Verdict::pass(format!("elections are rare{term}"))
        .citing(seen)
        .unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::samples::*;
    use crate::facts::etcd::terms::Rise;

    fn with(leaders: f64, days: u64, terms: u64, minutes: u64) -> Fact<Verdict> {
        let answer = measured(changed(up(11, &voters(1)), |view| view.term = Some(9305)), |metrics| {
            metrics
                .plain
                .insert("etcd_server_leader_changes_seen_total".into(), leaders);
            metrics.uptime = Some(Duration::from_secs(days * 24 * 3600));
        });
        judge(
            &given!(control_plane(); etcd = vec![answer], term_rise = Rise { terms, over: Duration::from_secs(minutes * 60) }),
        )
    }

    #[test]
    fn the_rate_counts_and_the_term_does_not() {
        says(
            with(9000.0, 300, 0, 0),
            Warn,
            "cp1 (b) has seen 8999 new leaders in 300 days",
        );
        says(with(40.0, 300, 0, 0), Pass, "at term 9305");
        says(with(4.0, 0, 0, 0), Pass, "rare");
        says(with(40.0, 300, 4, 5), Warn, "risen by 4 in 5 minutes");
        says(with(9000.0, 300, 0, 15), Pass, "risen by 0");
    }
}
