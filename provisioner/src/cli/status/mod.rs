use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, table, tell, versioned};
use joinwright_model::names::{NodeName, Roles};
use joinwright_model::plan::Peer;
use joinwright_model::report::{Finding, Query, Report, Status};
use joinwright_model::{count, join};
use serde::Serialize;

use super::node_filter::Chosen;
use crate::agent_client;
use crate::agent_client::{Answer, NotFresh};
use crate::node_list::some_of;
use crate::render;
use crate::render::Credentials;
use crate::state::lock::Lock;
use crate::state::project::{Location, Project};
use crate::state::secrets::{Ca, Secrets};

const MOST_EVIDENCE: usize = 3;
/// From this age of a report on, a note points to `--fresh`.
const NOTED_AGE_SECONDS: u64 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    nodes: Chosen,
    /// Have each agent run every check now, and wait for the result
    #[arg(long)]
    fresh: bool,
    /// How long to wait for each answer of an agent
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = timeout)]
    timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let time = text
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| humantime::parse_duration(text).ok());
    time.filter(|time| !time.is_zero() && time.as_secs() <= 600)
        .ok_or("write a time of up to 10m, such as 5s")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: NodeName,
    address: IpAddr,
    roles: Roles,
    /// The report's, or `unreachable`, `pending` or `stale`.
    status: &'static str,
    bundle: Option<&'static str>,
    generation: Option<u64>,
    age_seconds: Option<u64>,
    slow_checks_age_seconds: Option<u64>,
    #[serde(skip)]
    not_fresh: Option<NotFresh>,
    error: Option<String>,
    report: Option<Report>,
}

/// One cause. Its evidence is that of the first node.
#[derive(Serialize)]
struct Problem {
    #[serde(flatten)]
    finding: Finding,
    nodes: Vec<NodeName>,
}

fn row(node: &Peer, rendered: u64, answer: Result<Answer, String>) -> Row {
    let error = answer.as_ref().err().cloned();
    let not_fresh = answer.as_ref().ok().and_then(|answer| answer.not_fresh);
    let latest = answer.ok().map(|answer| answer.latest);
    let status = latest.as_ref().map_or("unreachable", |latest| match &latest.report {
        None => "pending",
        Some(_) if latest.is_stale || not_fresh.is_some() => "stale",
        Some(report) => report.status.as_str(),
    });
    let generation = latest.as_ref().map(|latest| latest.generation);
    let bundle = generation.map(|installed| match installed.cmp(&rendered) {
        std::cmp::Ordering::Less => "outdated",
        std::cmp::Ordering::Equal => "current",
        std::cmp::Ordering::Greater => "newer",
    });
    let slow_checks_age_seconds = latest.as_ref().and_then(|latest| latest.slow_checks_age_seconds);
    let (age_seconds, report) = latest
        .and_then(|latest| Some((latest.age_seconds, latest.report?)))
        .unzip();
    let (name, address, roles) = (node.name.clone(), node.addresses.primary(), node.roles.clone());
    Row {
        name,
        address,
        roles,
        status,
        bundle,
        generation,
        age_seconds,
        slow_checks_age_seconds,
        not_fresh,
        error,
        report,
    }
}

/// A summary, and advice.
fn why_stale(not_fresh: Option<NotFresh>) -> (&'static str, &'static str) {
    match not_fresh {
        None => (
            "the agent's report is old, or is about an earlier bundle",
            "Ask again with --fresh. If that fails, read `journalctl -u joinwright-agent` there.",
        ),
        Some(NotFresh::Unsupported) => (
            "this release of the agent cannot be asked for a fresh report",
            "Upgrade it, or run `joinwright-agent check` there.",
        ),
        Some(NotFresh::TimedOut) => (
            "the agent's checks did not finish in time",
            "Read `journalctl -u joinwright-agent` there.",
        ),
    }
}

/// What is wrong with the node's agent or bundle, in the form of a check's finding.
fn own_problems(row: &Row, port: u16) -> Vec<Finding> {
    let finding = |id: &str, status, summary: &str, advice: &str| Finding {
        id: id.to_owned(),
        status,
        summary: summary.to_owned(),
        evidence: Vec::new(),
        advice: Some(advice.to_owned()),
    };
    let reach =
        format!("Start joinwright-agent there. From outside the cluster, open {port} in `firewall.extraPorts`.");
    let of_agent = match (row.status, &row.error) {
        (_, Some(error)) => Some((format!("the agent cannot be asked: {error}"), reach.as_str())),
        ("pending", _) => Some((
            "the agent has no report yet".to_owned(),
            "Wait for its bootstrap or its first round.",
        )),
        ("stale", _) => {
            let (summary, advice) = why_stale(row.not_fresh);
            Some((summary.to_owned(), advice))
        }
        _ => None,
    };
    let of_bundle = match row.bundle {
        Some("outdated") => Some(("the bundle is older than the last render", "Apply the new one there.")),
        Some("newer") => Some((
            "the bundle is newer than this lock",
            "Fetch the current cluster file and lock.",
        )),
        _ => None,
    };
    let of_agent = of_agent.map(|(summary, advice)| finding("agent", Status::Unknown, &summary, advice));
    of_agent
        .into_iter()
        .chain(of_bundle.map(|(summary, advice)| finding("bundle", Status::Warn, summary, advice)))
        .collect()
}

fn by_cause(rows: &[Row], port: u16) -> Vec<Problem> {
    let mut problems = BTreeMap::new();
    for row in rows {
        let reported = row.report.iter().flat_map(|report| &report.findings).cloned();
        for finding in reported
            .chain(own_problems(row, port))
            .filter(|finding| finding.status > Status::Pass)
        {
            let cause = (Reverse(finding.status), finding.id.clone(), finding.summary.clone());
            problems
                .entry(cause)
                .or_insert(Problem {
                    finding,
                    nodes: Vec::new(),
                })
                .nodes
                .push(row.name.clone());
        }
    }
    problems.into_values().collect()
}

fn age(row: &Row) -> Option<String> {
    let age = row.age_seconds?;
    Some(match row.slow_checks_age_seconds.filter(|slow| *slow > age) {
        Some(slow) => format!("{age} s ago (slow checks: {slow} s)"),
        None => format!("{age} s ago"),
    })
}

fn text(rows: &[Row], problems: &[Problem]) -> String {
    let cells = |row: &Row| {
        let or_dash = |cell: Option<String>| cell.unwrap_or("-".to_owned());
        [
            row.name.to_string(),
            row.address.to_string(),
            join(row.roles.iter(), ","),
            or_dash(row.report.as_ref().map(|report| report.phase.to_string())),
            row.status.to_owned(),
            or_dash(row.bundle.map(str::to_owned)),
            or_dash(age(row)),
        ]
    };
    let head = ["NODE", "ADDRESS", "ROLES", "PHASE", "STATUS", "BUNDLE", "CHECKED"].map(str::to_owned);
    let mut text = table(&[head].into_iter().chain(rows.iter().map(cells)).collect::<Vec<_>>());
    for Problem { finding, nodes } in problems {
        let names = some_of(nodes.iter());
        text += &format!(
            "\n{} {} on {names}\n",
            finding.status.as_str().to_uppercase(),
            finding.id.escape_debug()
        );
        let evidence = finding
            .evidence
            .iter()
            .take(MOST_EVIDENCE)
            .map(|line| format!("- {}: {line}", nodes[0]));
        let lines = [finding.summary.clone()].into_iter().chain(evidence);
        let lines = lines.chain(finding.advice.iter().map(|advice| format!("> {advice}")));
        text.extend(lines.map(|line| format!("  {}\n", line.replace('\n', "\\n"))));
    }
    text
}

/// How many bundles the next render would change.
fn unrendered(project: &Project, lock: &Lock, secrets: &mut Secrets) -> Result<usize> {
    let cluster = &project.cluster;
    secrets.load_leaves(cluster, lock)?;
    let bundles = render::bundles(
        cluster,
        lock,
        &Credentials::new(Some(secrets), cluster, &project.folder)?,
    )?;
    let is_changed = |bundle: &&render::Bundle| {
        lock.nodes.get(&bundle.manifest.plan.node.name).map(|node| &node.digest) != bundle.digest().ok().as_ref()
    };
    Ok(bundles.iter().filter(is_changed).count())
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let project = arguments.location.open()?;
    arguments.nodes.check(&project.cluster)?;
    let (mut secrets, port) = (project.existing_secrets()?, project.cluster.agent.port);
    let lock = project.lock.clone().unwrap_or_else(|| Lock::founding(&project.cluster));
    match unrendered(&project, &lock, &mut secrets) {
        Ok(0) => {}
        Ok(number) => tell(&format!("note: a render would change {}.", count(number, "bundle"))),
        Err(error) => tell(&format!(
            "note: the cluster file is ahead of the last render: {error:#}."
        )),
    }
    let nodes = project.cluster.nodes.iter().map(|node| node.peer.clone());
    let nodes: Vec<_> = nodes.filter(|node| arguments.nodes.has(&node.name)).collect();
    // A render need not wait for the network.
    drop(project);
    let query = Query { fresh: arguments.fresh };
    let answers = agent_client::ask_all(&nodes, port, secrets.authority(Ca::Agent)?, arguments.timeout, &query)?;
    let rendered = |node: &Peer| lock.nodes.get(&node.name).map_or(0, |node| node.generation);
    let rows: Vec<_> = nodes
        .iter()
        .zip(answers)
        .map(|(node, answer)| row(node, rendered(node), answer))
        .collect();
    let problems = by_cause(&rows, port);
    let status = problems.first().map_or(Status::Pass, |problem| problem.finding.status);
    let outcome = serde_json::json!({"status": status, "nodes": rows, "problems": problems});
    arguments
        .output
        .result(&versioned(outcome), || text(&rows, &problems))?;
    let oldest = rows
        .iter()
        .filter_map(|row| row.slow_checks_age_seconds.or(row.age_seconds))
        .max();
    if let Some(age) = oldest.filter(|age| *age >= NOTED_AGE_SECONDS && !arguments.fresh) {
        tell(&format!(
            "note: some of these findings are {age} s old. --fresh runs every check now."
        ));
    }
    Ok(match status {
        Status::Fail => Exit::Failed,
        Status::Unknown => Exit::Undetermined,
        _ => Exit::Fine,
    })
}
