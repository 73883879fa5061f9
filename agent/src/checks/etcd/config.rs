use joinwright_model::etcd::Remark;
use joinwright_model::paths::ETCD_JOIN_CONF;

use crate::checks::prelude::*;
use crate::etcd::local::Local;

pub const CHECK: Check = Check {
    id: "etcd.config",
    gates: &[Gate::EtcdInit, Gate::Kubeadm, Gate::Joined],
    schedule: Schedule::Slow,
    title: "etcd's effective settings are sound, and the planned ones",
    why: "The settings are read as systemd or the kubelet, and then etcd, would: the unit, its drop-ins and files of \
          variables, or the static pod; then flags, variables and a config file. etcd exits on a setting that is both a \
          flag and a variable, ignores a misspelt variable, and with a config file ignores everything else.",
    fix: "Edit the line that is named. A running etcd keeps its old settings; restart one member at a time.",
    preconditions: &[Precondition::EtcdMember],
    judge,
};

fn against_the_plan(facts: &Facts, local: &Local) -> Vec<Verdict> {
    let Some(planned) = facts.expected.plan().and_then(|plan| plan.own_member()) else {
        return Vec::new();
    };
    let data_dir = local.folders().map(|folders| folders.data);
    let differences = [
        (
            "data-dir",
            data_dir.is_some_and(|dir| {
                facts
                    .expected
                    .etcd
                    .data_dir
                    .as_ref()
                    .is_some_and(|own| own.as_str() != dir)
            }),
        ),
        (
            "initial-advertise-peer-urls",
            !local.urls("initial-advertise-peer-urls").contains(&planned.peer_url),
        ),
        (
            "advertise-client-urls",
            !local.urls("advertise-client-urls").contains(&planned.client_url),
        ),
    ];
    let problem = |(flag, _): (&str, bool)| {
        let evidence = match local.config.get(flag) {
            Some(value) => format!("{} sets it to {}", value.place, value.text),
            None => format!("{} does not set it", local.source),
        };
        let verdict = Verdict::fail(
            format!("etcd's {flag} is not the plan's"),
            "Undo that setting, or make the cluster file agree.",
        );
        Verdict {
            blocked_by: Some("drift.files"),
            ..verdict.because(evidence)
        }
    };
    differences
        .into_iter()
        .filter(|(_, differs)| *differs)
        .map(problem)
        .collect()
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let Some(local) = facts.etcd_settings()? else {
        return Ok(Verdict::skip("etcd is not set up here yet"));
    };
    let is_first_start = facts.etcd_data().is_ok_and(|data| data.stored.is_none());
    let remark = |Remark {
                      status,
                      summary,
                      places,
                      advice,
                      ..
                  }| {
        Verdict::problem(status, summary, advice).citing(places.iter().map(|place| format!("see {place}")))
    };
    let mut problems: Vec<_> = local.config.audit(is_first_start).into_iter().map(remark).collect();
    problems.extend(against_the_plan(facts, local));
    if local.folders().is_none() {
        let verdict = Verdict::fail(
            "etcd's data lies in its container, and goes with it",
            "Mount a hostPath there.",
        );
        problems.push(verdict.because(format!(
            "{} has no hostPath for {}",
            local.source,
            local.config.data_dir()
        )));
    }
    let overridden = local
        .config
        .get("initial-cluster")
        .filter(|value| value.place.path == ETCD_JOIN_CONF);
    if let Some(value) = overridden.filter(|value| is_first_start && !value.text.contains(',')) {
        let advice =
            format!("Run `joinwright-agent etcd join`. To found a new cluster instead, delete {ETCD_JOIN_CONF}.");
        let verdict = Verdict::fail(
            "etcd does not start here, because it has joined a cluster once and has no data",
            advice,
        );
        problems.push(Verdict {
            blocked_by: Some("etcd.members"),
            ..verdict.because(format!("see {}", value.place))
        });
    }
    let shown = [
        "name",
        "data-dir",
        "initial-advertise-peer-urls",
        "advertise-client-urls",
    ];
    let shown = shown.iter().filter_map(|flag| {
        local
            .config
            .get(flag)
            .map(|it| format!("{flag} is {}, from {}", it.text, it.place))
    });
    Ok(Verdict::pass(format!("the settings of {} are sound", local.source))
        .citing(shown)
        .unless(problems))
}
