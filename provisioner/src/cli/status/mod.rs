//! `joinwright status`: fetches every agent's report, and shows the state of each node and the problems found.

/// The state of one node.
pub mod node_status;
/// Groups the nodes' findings into problems.
pub mod problems;
/// Formats the result for a terminal.
pub mod text;

use std::time::Duration;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, print_stderr, with_schema_version};
use joinwright_model::plan::ClusterNode;
use joinwright_model::pluralise;
use joinwright_model::report::{ReportRequest, Status};
use serde_json::json;

use super::node_filter::NodeFilter;
use crate::agent_client::fetch_pool_nodes;
use crate::inputs::InputReader;
use crate::render::{Credentials, render_bundles};
use crate::runtime;
use crate::state::downloads::Fetch;
use crate::state::lock::LockFile;
use crate::state::project::{Project, ProjectArguments};
use crate::state::secrets::{Ca, Secrets};
use node_status::NodeStatus;

const MAX_TIMEOUT_SECONDS: u64 = 600;
/// If a report is at least this old, a note suggests `--fresh`.
const OLD_REPORT_SECONDS: u64 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    #[command(flatten)]
    nodes: NodeFilter,
    /// Have each agent run every check now, and wait for the result
    #[arg(long)]
    fresh: bool,
    /// How long to wait for each reply from an agent
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// Parses a duration such as `5s`, or a bare number of seconds.
fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = match text.parse() {
        Ok(seconds) => Ok(Duration::from_secs(seconds)),
        Err(_) => humantime::parse_duration(text),
    };
    match timeout {
        Ok(timeout) if !timeout.is_zero() && timeout.as_secs() <= MAX_TIMEOUT_SECONDS => Ok(timeout),
        _ => Err("write a duration of up to 10m, such as 5s"),
    }
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let project = arguments.project.open()?;
    let mut secrets = project.open_existing_secrets()?;
    // Like Cargo.lock, the lock file is a record: it says what was last rendered for each node.
    let lock = project.lock_or_new();
    note_unrendered_changes(&project, &lock, &mut secrets);
    // While `project` is open, other joinwright commands are blocked. Close it before waiting for the network.
    let cluster = project.close();

    let agent_ca = secrets.authority(Ca::Agent)?;
    let filter = &arguments.nodes;
    let mut pool_nodes = Ok(Vec::new());
    if filter.may_include_pool_nodes(&cluster) {
        pool_nodes = runtime::block_on(fetch_pool_nodes(&cluster, agent_ca, arguments.timeout))?;
    }

    let mut nodes: Vec<ClusterNode> = cluster.nodes.iter().map(|node| node.identity.clone()).collect();
    if let Ok(pool_nodes) = &pool_nodes {
        filter.validate_with_pool_nodes(&cluster, pool_nodes)?;
        nodes.extend_from_slice(pool_nodes);
    }
    nodes.retain(|node| filter.includes(&node.name) || filter.includes(&cluster.bundle_name_of(&node.name)));

    let query = ReportRequest { fresh: arguments.fresh };
    let statuses = runtime::block_on(node_status::fetch(
        &nodes,
        &lock,
        &cluster,
        agent_ca,
        arguments.timeout,
        &query,
    ))?;
    let mut problems = problems::group_findings(&statuses, cluster.agent.port);
    if let Err(reason) = &pool_nodes {
        problems::add_unlisted_pools(&mut problems, &cluster, reason);
    }
    // The most severe problem comes first.
    let worst_status = problems.first().map_or(Status::Pass, |problem| problem.finding.status);

    let json = json!({"status": worst_status, "nodes": statuses, "problems": problems});
    arguments
        .output
        .print_result(&with_schema_version(json), || text::format_status(&statuses, &problems))?;
    if !arguments.fresh {
        note_old_findings(&statuses);
    }
    Ok(match worst_status {
        Status::Fail => Exit::Failed,
        Status::Unknown => Exit::Undetermined,
        _ => Exit::Success,
    })
}

/// Prints a note if the cluster file or the secrets have changed since the last render.
fn note_unrendered_changes(project: &Project, lock: &LockFile, secrets: &mut Secrets) {
    match count_unrendered_bundles(project, lock, secrets) {
        Ok(0) => {}
        Ok(bundles) => print_stderr(&format!(
            "note: a render would change {}.",
            pluralise(bundles, "bundle")
        )),
        Err(error) => print_stderr(&format!(
            "note: the cluster file may have changes that are not rendered yet: {error:#}."
        )),
    }
}

/// Renders in memory, and counts the bundles that differ from what the lock file records.
fn count_unrendered_bundles(project: &Project, lock: &LockFile, secrets: &mut Secrets) -> Result<usize> {
    let cluster = &project.cluster;
    secrets.load_node_certificates(cluster, lock)?;
    let credentials = Credentials::new(Some(secrets), cluster, &project.folder)?;

    let input_reader = InputReader {
        cluster,
        folder: &project.folder,
        reads_private_files: true,
    };
    let inputs = input_reader.read(&mut project.downloads(Fetch::Never))?;

    let mut changed = 0;
    for bundle in render_bundles(cluster, lock, &credentials, &inputs)? {
        let recorded_digest = lock.nodes.get(bundle.node_name()).map(|record| &record.digest);
        if recorded_digest != Some(&bundle.digest()?) {
            changed += 1;
        }
    }
    Ok(changed)
}

/// Prints a note that suggests `--fresh`, if any node's findings are old.
fn note_old_findings(statuses: &[NodeStatus]) {
    let oldest = statuses
        .iter()
        .filter_map(|node| node.slow_checks_age_seconds.or(node.age_seconds))
        .max();
    if let Some(seconds) = oldest
        && seconds >= OLD_REPORT_SECONDS
    {
        print_stderr(&format!(
            "note: some of these findings are {seconds} s old. --fresh runs every check now."
        ));
    }
}
