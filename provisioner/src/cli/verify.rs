//! `joinwright verify`: runs the tests, asks the agents of the nodes on the failed paths, and prints the result.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, format_table, print_stderr, with_schema_version};
use joinwright_common::pki::CertificateAuthority;
use joinwright_model::names::NodeName;
use joinwright_model::plan::ClusterNode;
use joinwright_model::report::{ReportRequest, Status};
use serde_json::json;

use super::status::node_status::{self, ReportState};
use super::status::problems::{SharedProblem, group_findings};
use super::status::text::{STYLE, format_problem};
use crate::agent_client::fetch_pool_nodes;
use crate::config::Cluster;
use crate::state::project::ProjectArguments;
use crate::state::secrets::Ca;
use crate::verify::{self, Interruption, Options, PathFailure, TestResult};
use crate::{admin_access, node_list, runtime};

const DEFAULT_IMAGE: &str = "registry.k8s.io/e2e-test-images/busybox:1.36.1-1";
const MAX_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const KUBECONFIG_VALIDITY: Duration = Duration::from_secs(2 * 3600);
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);
/// How many nodes' agents are asked for their findings.
const MAX_ASKED_AGENTS: usize = 10;
/// How many of a test's failed paths the text lists. The JSON has all.
const MAX_LISTED_PATHS: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    /// The pods' image. It needs /bin/busybox, with httpd, wget, nslookup and ping
    #[arg(long, default_value = DEFAULT_IMAGE, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: String,
    /// How long the pods may take to start
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    pub output: OutputArgs,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(timeout) if !timeout.is_zero() && timeout <= MAX_TIMEOUT => Ok(timeout),
        _ => Err("write a duration of up to 30m, such as 5m"),
    }
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let project = arguments.project.open()?;
    let secrets = project.open_existing_secrets()?;
    let lock = project.lock_or_new();
    // While `project` is open, other joinwright commands are blocked.
    let cluster = project.close();

    let kubeconfig = admin_access::kubeconfig(&cluster, secrets.authority(Ca::Cluster)?, KUBECONFIG_VALIDITY)?;
    let options = Options {
        image: arguments.image.clone(),
        start_timeout: arguments.timeout,
    };
    let (results, asked_nodes, problems) = runtime::block_on(async {
        let mut interruption = Interruption::catch_signals()?;
        let results = verify::run(&cluster, &kubeconfig, &options, &mut interruption).await?;

        let agent_ca = secrets.authority(Ca::Agent)?;
        let nodes = interruption
            .unless_interrupted(nodes_to_ask(&cluster, &results, agent_ca))
            .await??;
        if !nodes.is_empty() {
            print_stderr(&format!("== running the agents' checks on {}", list_names(&nodes)));
        }
        let port = cluster.agent.port;
        let request = ReportRequest { fresh: true };
        let reports = node_status::fetch(&nodes, &lock, &cluster, agent_ca, AGENT_TIMEOUT, &request);
        let mut statuses = interruption.unless_interrupted(reports).await??;
        // An earlier report may blame a fault that is gone.
        for status in statuses
            .iter_mut()
            .filter(|node| matches!(node.status, ReportState::Stale(_)))
        {
            status.report = None;
        }
        Ok((results, nodes, group_findings(&statuses, port)))
    })?;

    let status = verify::worst_status(&results);
    let json = json!({"status": status, "tests": results, "problems": problems});
    arguments.output.print_result(&with_schema_version(json), || {
        format_results(&results) + &format_findings(&asked_nodes, &problems)
    })?;
    Ok(match status {
        Status::Fail => Exit::Failed,
        Status::Unknown => Exit::Undetermined,
        _ => Exit::Success,
    })
}

/// Returns the nodes that are on the most failed paths.
async fn nodes_to_ask(
    cluster: &Cluster,
    results: &[TestResult],
    agent_ca: &CertificateAuthority,
) -> Result<Vec<ClusterNode>> {
    let mut counts = BTreeMap::<&NodeName, usize>::new();
    for node in results
        .iter()
        .flat_map(|result| &result.failures)
        .flat_map(|failure| &failure.nodes)
    {
        *counts.entry(node).or_default() += 1;
    }
    let mut names: Vec<_> = counts.keys().copied().collect();
    names.sort_by_key(|name| Reverse(counts[name]));
    names.truncate(MAX_ASKED_AGENTS);

    let mut nodes: Vec<_> = cluster.nodes.iter().map(|node| node.identity.clone()).collect();
    if names.iter().any(|name| cluster.is_pool_node(name)) {
        // The tests have failed already. If no control plane answers, only the agents' explanations are missing.
        nodes.extend(
            fetch_pool_nodes(cluster, agent_ca, AGENT_TIMEOUT)
                .await?
                .unwrap_or_default(),
        );
    }
    nodes.retain(|node| names.contains(&&node.name));
    Ok(nodes)
}

fn list_names(nodes: &[ClusterNode]) -> String {
    node_list::abbreviate(nodes.iter().map(|node| &node.name))
}

/// Formats the table, and then each failed test with its paths.
fn format_results(results: &[TestResult]) -> String {
    let mut rows = vec![["TEST", "STATUS", "RESULT"].map(String::from)];
    for result in results {
        rows.push([
            result.test.description().to_owned(),
            result.status.to_string(),
            result.summary.clone(),
        ]);
    }

    let mut text = format_table(&rows);
    for result in results.iter().filter(|result| !result.failures.is_empty()) {
        text += &format!(
            "\n{} {}\n",
            result.status.as_str().to_uppercase(),
            result.test.description()
        );
        if let Some(node) = only_node_on_every_path(&result.failures) {
            text += &format!("  every failed path starts or ends on {node}\n");
        }
        for failure in result.failures.iter().take(MAX_LISTED_PATHS) {
            text += &STYLE.paragraph("  - ", &format!("{}: {}", failure.path, failure.error));
        }
        if result.failures.len() > MAX_LISTED_PATHS {
            text += &format!("  - and {} more\n", result.failures.len() - MAX_LISTED_PATHS);
        }
        if let Some(advice) = &result.advice {
            text += &STYLE.advice("  ", advice);
        }
    }
    text
}

/// With several failed paths, the one node that they share is the likely cause.
fn only_node_on_every_path(failures: &[PathFailure]) -> Option<&NodeName> {
    let [first, _, ..] = failures else { return None };
    let is_on_every_path = |node: &&NodeName| failures.iter().all(|failure| failure.nodes.contains(node));
    match first.nodes.iter().filter(is_on_every_path).collect::<Vec<_>>()[..] {
        [node] => Some(node),
        _ => None,
    }
}

fn format_findings(asked_nodes: &[ClusterNode], problems: &[SharedProblem]) -> String {
    if asked_nodes.is_empty() {
        return String::new();
    }
    if problems.is_empty() {
        return format!("\nThe agents on {} find no problem.\n", list_names(asked_nodes));
    }
    let mut text = format!("\nThe agents on {} report:\n", list_names(asked_nodes));
    for problem in problems {
        text += "\n";
        text += &format_problem(problem);
    }
    text
}
