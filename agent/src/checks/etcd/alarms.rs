use std::collections::BTreeSet;

use crate::checks::prelude::*;
use crate::etcd::view::Alarm;

pub const CHECK: Check = Check {
    id: "etcd.alarms",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "etcd has no alarm raised",
    why: "Under NOSPACE etcd takes only reads and deletes, and the alarm stays raised after a clean-up until someone clears \
          it. Under CORRUPT it takes nothing.",
    fix: "For NOSPACE: compact, defragment each member, and run `etcdctl alarm disarm`. For CORRUPT: replace the member \
           that is named, and then disarm.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

const NO_SPACE: &str = "Run `etcdctl compact REVISION`, with the revision that `etcdctl endpoint status -w json` shows; then \
                        `etcdctl defrag` on one member at a time; then `etcdctl alarm disarm`, which a clean-up does not do.";
const CORRUPT: &str = "Take a snapshot of a sound member. Stop the corrupt one and run `etcdctl alarm disarm`; then remove it \
                       with `joinwright-agent etcd remove`, and let it join afresh.";

fn judge(facts: &Facts) -> Fact<Verdict> {
    let views = facts.etcd_views()?;
    // Alarms are the cluster's, so one that is cut off may remember a cleared one.
    let any_has_leader = views.iter().any(|(_, view)| view.has_leader);
    let told: Vec<_> = views
        .iter()
        .filter(|(_, view)| view.has_leader == any_has_leader)
        .filter_map(|(_, view)| view.alarms.as_ref())
        .collect();
    if told.is_empty() {
        return Err(FactError::after(
            "etcd",
            "the JSON gateway is off, and /health does not say whether an alarm is raised",
        ));
    }
    let problem = |alarm: &Alarm| {
        let (effect, advice) = match alarm.name.as_str() {
            "NOSPACE" => (", and takes no writes", NO_SPACE),
            "CORRUPT" => (", and serves no keys", CORRUPT),
            _ => ("", "See `etcdctl alarm list`."),
        };
        let by = alarm
            .member
            .map(|id| facts.roster().map_or(id.to_string(), |roster| roster.label(id)));
        Verdict::fail(format!("etcd has raised the alarm {}{effect}", alarm.name), advice)
            .citing(by.map(|by| format!("it is raised for {by}")))
    };
    Ok(Verdict::pass("no alarm is raised").unless(
        told.into_iter()
            .flatten()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(problem),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::Id;
    use crate::etcd::samples::*;

    #[test]
    fn an_alarm_names_its_member_and_silence_is_no_pass() {
        let with = |alarms| {
            judge(&given!(control_plane(); etcd = vec![changed(up(11, &voters(2)), |view| view.alarms = alarms)]))
        };
        says(
            with(Some(vec![Alarm {
                name: "CORRUPT".into(),
                member: Some(Id(12)),
            }])),
            Fail,
            "raised for cp2 (c)",
        );
        says(with(None), Unknown, "gateway is off");
    }
}
