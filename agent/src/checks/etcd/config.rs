//! Checks the settings with which this host's etcd member would start.

use joinwright_model::etcd::ConfigProblem;
use joinwright_model::paths::ETCD_JOIN_CONF;

use crate::checks::prelude::*;
use crate::etcd::local::LocalMember;
use crate::facts::expected::ExpectedState;

pub const CHECK: Check = Check {
    id: "etcd.config",
    must_pass_in_bootstrap: &[Gate::BeforeEtcdInit, Gate::BeforeKubeadm, Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "etcd's effective settings are valid, and match the bundle",
    why: "etcd exits if a setting is given both as a flag and as an environment variable. It ignores a misspelt \
          variable, and with a config file it ignores all flags and variables. So this check works out the settings \
          as they would take effect. It reads the systemd unit with its drop-ins and environment files, or the static \
          pod, and then combines flags, variables and the config file as etcd does. The data directory and the \
          advertised URLs must also match the node's bundle (the files that `joinwright render` makes for it).",
    fix: "Edit the line that the finding names. A running etcd keeps its old settings, so restart the members, one \
          at a time.",
    preconditions: &[Precondition::RunsEtcd],
    evaluate,
};

/// The settings that a passing check shows as evidence.
const SHOWN_FLAGS: [&str; 4] = [
    "name",
    "data-dir",
    "initial-advertise-peer-urls",
    "advertise-client-urls",
];

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let Some(etcd) = facts.etcd_settings()? else {
        return Ok(Verdict::skip("etcd is not set up here yet"));
    };
    let is_first_start = facts.etcd_data().is_ok_and(|data| data.stored_ids.is_none());

    let mut problems: Vec<_> = etcd
        .config
        .find_problems(is_first_start)
        .into_iter()
        .map(to_verdict)
        .collect();
    for flag in flags_that_differ_from_bundle(&facts.expected, etcd) {
        problems.push(differs_from_bundle(etcd, flag));
    }
    problems.extend(check_data_is_on_host(etcd));
    if is_first_start {
        problems.extend(check_initial_cluster_left_by_join(etcd));
    }

    let mut pass = Verdict::pass(format!("the settings of {} are valid", etcd.source_file));
    for flag in SHOWN_FLAGS {
        if let Some(value) = etcd.config.get(flag) {
            pass = pass.with_evidence(format!("{flag} is {}, from {}", value.text, value.location));
        }
    }
    Ok(pass.or_worst_of(problems))
}

/// Converts a problem that `find_problems` found in etcd's settings into a verdict.
fn to_verdict(problem: ConfigProblem) -> Verdict {
    let evidence = problem.locations.iter().map(|location| format!("see {location}"));
    Verdict::problem(problem.status, problem.summary, problem.advice).with_evidence_lines(evidence)
}

fn flags_that_differ_from_bundle(expected: &ExpectedState, etcd: &LocalMember) -> Vec<&'static str> {
    let Some(bundle_member) = expected.plan_from_bundle().and_then(|plan| plan.local_etcd_member()) else {
        return Vec::new();
    };

    let mut flags = Vec::new();
    if let Some(dirs) = etcd.data_dirs()
        && let Some(bundle_dir) = &expected.etcd.data_dir
        && bundle_dir.as_str() != dirs.data
    {
        flags.push("data-dir");
    }
    for (flag, bundle_url) in [
        ("initial-advertise-peer-urls", &bundle_member.peer_url),
        ("advertise-client-urls", &bundle_member.client_url),
    ] {
        if !etcd.urls(flag).contains(bundle_url) {
            flags.push(flag);
        }
    }
    flags
}

fn differs_from_bundle(etcd: &LocalMember, flag: &str) -> Verdict {
    let evidence = match etcd.config.get(flag) {
        Some(value) => format!("{} sets it to {}", value.location, value.text),
        None => format!("{} does not set it", etcd.source_file),
    };
    let advice = "Undo that setting, or make the same change in the cluster file.";
    Verdict::fail(format!("etcd's {flag} differs from the bundle"), advice)
        .with_evidence(evidence)
        .explained_by_check("drift.files")
}

/// Finds a static pod whose data directory is not mounted from the host.
fn check_data_is_on_host(etcd: &LocalMember) -> Option<Verdict> {
    if etcd.data_dirs().is_some() {
        return None;
    }
    let summary = "etcd's data is inside its container, and will be lost with the container";
    let evidence = format!("{} has no hostPath for {}", etcd.source_file, etcd.config.data_dir());
    Some(Verdict::fail(summary, "Mount a hostPath volume at etcd's data directory.").with_evidence(evidence))
}

/// Reports a member without data that still has the `initial-cluster` which `joinwright-agent etcd join` leaves behind.
/// That value lists only this member, on purpose: it keeps an etcd that has lost its data from starting.
fn check_initial_cluster_left_by_join(etcd: &LocalMember) -> Option<Verdict> {
    let initial_cluster = etcd.config.get("initial-cluster")?;
    let lists_one_member = !initial_cluster.text.contains(',');
    if initial_cluster.location.path != ETCD_JOIN_CONF || !lists_one_member {
        return None;
    }

    let summary = "etcd cannot start here, because it has joined a cluster once and has no data";
    let advice =
        format!("Run `joinwright-agent etcd join`. To start a new etcd cluster instead, delete {ETCD_JOIN_CONF}.");
    let verdict = Verdict::fail(summary, advice).with_evidence(format!("see {}", initial_cluster.location));
    Some(verdict.explained_by_check("etcd.members"))
}
