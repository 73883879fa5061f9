//! Gives a worker that has not joined one fault at a time. Counts how many of the faults `joinwright-agent check`
//! detects, and how many kubeadm's preflight detects.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::join;
use joinwright_tests::{CommandOutput, Host};

use crate::cluster::{Cluster, KUBEADM_PREFLIGHT};
use crate::faults::GALLERY;

const PREFLIGHT_TIMEOUT_SECONDS: u32 = 15;

/// The exit code of `timeout` when the time has run out.
const TIMED_OUT: i32 = 124;

/// The counts for one *family* of checks: those whose ids have the same first part, such as `kernel`.
#[derive(Default)]
struct Totals {
    faults: usize,
    detected_by_check: usize,
    detected_by_preflight: usize,
}

pub fn measure(cluster: &Cluster<'_>) {
    // The spare is the worker that has not joined. It is reinstalled before each fault.
    let host = cluster.reinstall_spare();
    host.apply();
    // What preflight says about a healthy host does not count as detecting a fault.
    let healthy_messages = preflight_messages(&run_preflight(host));
    println!(
        "On the healthy host, preflight says: {}\n",
        join(&healthy_messages, ", ")
    );

    println!("| Fault | `check` | Preflight |");
    println!("|---|---|---|");
    let mut totals_by_family = BTreeMap::<&str, Totals>::new();
    for fault in GALLERY {
        cluster.reinstall_spare().apply();
        let [cp1, _] = &cluster.joined;
        host.inject_fault(fault.script, cp1);

        let check_id = fault.check_ids[0];
        let problem = problem_reported_by(host, check_id);
        let preflight = run_preflight(host);
        let new_messages = &preflight_messages(&preflight) - &healthy_messages;

        let family = check_id.split('.').next().unwrap();
        let totals = totals_by_family.entry(family).or_default();
        totals.faults += 1;
        totals.detected_by_check += usize::from(problem.is_some());
        totals.detected_by_preflight += usize::from(!new_messages.is_empty());

        let name = fault.name.replace('_', " ");
        let check_cell = problem.unwrap_or_default();
        let preflight_cell = describe_preflight(&preflight, &new_messages);
        println!("| {name} | {check_cell} | {preflight_cell:.100} |");
    }

    print_totals(&totals_by_family);
}

/// Runs the agent's checks. If the check `check_id` reports a problem, returns a text such as `fail kernel.ip-forward`.
fn problem_reported_by(host: &Host<'_>, check_id: &str) -> Option<String> {
    let run = host.check("--skip peer");
    let finding = run.problems().find(|finding| finding.id == check_id)?;
    Some(format!("{} {}", finding.status, finding.id))
}

fn run_preflight(host: &Host<'_>) -> CommandOutput {
    host.run(&format!("timeout {PREFLIGHT_TIMEOUT_SECONDS} {KUBEADM_PREFLIGHT} 2>&1"))
}

/// Returns the errors and warnings in the output of kubeadm's preflight.
fn preflight_messages(preflight: &CommandOutput) -> BTreeSet<String> {
    let messages = preflight.stdout.lines().filter_map(preflight_message);
    messages.map(str::to_owned).collect()
}

/// Returns the error or warning on this line of preflight's output, if there is one.
fn preflight_message(line: &str) -> Option<&str> {
    let line = line.trim();
    if line.starts_with("[ERROR ") || line.starts_with("[WARNING ") {
        return Some(line);
    }

    // Some problems, such as a runtime that does not answer, are only logged, as `W0101 ... checks.go:123] MESSAGE`.
    let (_, after_file_name) = line.split_once(" checks.go:")?;
    let (_, message) = after_file_name.split_once("] ")?;
    Some(message)
}

/// Returns the messages that a fault caused. If there are none but preflight failed, says how it failed.
fn describe_preflight(preflight: &CommandOutput, new_messages: &BTreeSet<String>) -> String {
    if !new_messages.is_empty() {
        return join(new_messages, ", ");
    }
    match preflight.code {
        Some(TIMED_OUT) => format!("(no end in {PREFLIGHT_TIMEOUT_SECONDS} s)"),
        Some(code @ 1..) => format!("(exits with {code})"),
        _ => String::new(),
    }
}

fn print_totals(totals_by_family: &BTreeMap<&str, Totals>) {
    println!("\n| Family | Faults | `check` | Preflight |");
    println!("|---|---|---|---|");
    for (family, totals) in totals_by_family {
        println!(
            "| `{family}` | {} | {} | {} |",
            totals.faults, totals.detected_by_check, totals.detected_by_preflight
        );
    }
}
