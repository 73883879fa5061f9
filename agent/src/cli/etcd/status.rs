//! `etcd status`: prints a table of etcd's members, and the results of the etcd checks.

use anyhow::Result;
use indicatif::HumanBytes;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, OutputFormat, escape_control_characters, format_table, print_stdout};
use joinwright_common::report_text::{self, Style};
use joinwright_model::net::EtcdUrl;
use joinwright_model::report::Report;
use serde::Serialize;

use crate::checks;
use crate::checks::runner::run_checks;
use crate::etcd::cluster_status::{ClusterStatus, MemberStatus};
use crate::etcd::endpoint_status::{EndpointReply, EndpointStatus};
use crate::etcd::{Id, Member};
use crate::facts::Facts;
use crate::facts::expected::EtcdConnectionArgs;

const COLUMNS: [&str; 9] = [
    "ID",
    "NAME",
    "ROLE",
    "STATE",
    "VERSION",
    "TERM",
    "LAG",
    "SIZE",
    "PEER URLS",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// List the checks that passed or were skipped, too
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    connection: EtcdConnectionArgs,
}

/// The command's JSON output. What is not known is null.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusOutput<'a> {
    #[serde(flatten)]
    report: &'a Report,
    cluster_id: Option<Id>,
    has_quorum: Option<bool>,
    /// How many more voters may fail before the quorum is lost.
    may_fail: Option<usize>,
    members: &'a [MemberRow],
}

/// One member in the table and in the JSON output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MemberRow {
    id: Id,
    name: String,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
    role: &'static str,
    state: &'static str,
    version: Option<String>,
    term: Option<u64>,
    /// How many committed raft entries the member has yet to apply.
    lag: Option<u64>,
    /// The size of its database.
    bytes: Option<u64>,
}

/// Runs the etcd checks, and prints the members and the report.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let facts = Facts::new(arguments.connection.resolve_expected()?);
    let etcd_checks: Vec<_> = checks::all().filter(|check| check.family() == "etcd").collect();
    let report = run_checks(&facts, &etcd_checks);

    let cluster = facts.etcd_cluster_status().ok();
    let cluster = cluster.as_ref();
    let members = match cluster {
        Some(cluster) => cluster.member_statuses.clone(),
        None => members_behind_endpoints(&facts),
    };
    let rows: Vec<_> = members.iter().map(|member| member_row(member, cluster)).collect();

    match arguments.output.format {
        OutputFormat::Json => {
            let output = StatusOutput {
                report: &report,
                cluster_id: cluster.and_then(|cluster| cluster.cluster_id),
                has_quorum: cluster.map(ClusterStatus::has_quorum),
                may_fail: cluster.map(ClusterStatus::failure_tolerance),
                members: &rows,
            };
            let unused_text = String::new;
            arguments.output.print_result(&output, unused_text)?;
        }
        OutputFormat::Text => {
            let findings = report_text::format_report(&report, arguments.verbose, Style::for_stdout());
            print_stdout(&(format_members(&rows, cluster) + &findings))?;
        }
    }
    let fail_on_warnings = false;
    Ok(Exit::from_report(&report, fail_on_warnings))
}

/// Returns one member for each endpoint that answered, as a fallback for when the endpoints give no common member list.
fn members_behind_endpoints(facts: &Facts) -> Vec<MemberStatus> {
    let endpoints = facts.etcd_endpoint_statuses().unwrap_or_default();
    endpoints
        .into_iter()
        .map(|(url, endpoint)| member_behind_endpoint(url, endpoint))
        .collect()
}

/// Describes an endpoint's member from that endpoint's own member list, or else from its status alone.
fn member_behind_endpoint(url: &EtcdUrl, endpoint: &EndpointStatus) -> MemberStatus {
    let listed_members = endpoint.members.as_deref().unwrap_or_default();
    let member = match listed_members.iter().find(|member| member.id == endpoint.member_id) {
        Some(member) => member.clone(),
        None => Member {
            id: endpoint.member_id,
            client_urls: vec![url.to_string()],
            is_learner: endpoint.is_learner,
            ..Member::default()
        },
    };
    MemberStatus {
        member,
        reply: Some(EndpointReply {
            url: url.clone(),
            status: Ok(endpoint.clone()),
        }),
    }
}

fn member_row(status: &MemberStatus, cluster: Option<&ClusterStatus>) -> MemberRow {
    let member = &status.member;
    let endpoint = status.endpoint_status();
    MemberRow {
        id: member.id,
        name: member.name.clone(),
        peer_urls: member.peer_urls.clone(),
        client_urls: member.client_urls.clone(),
        role: role_name(status, cluster),
        state: state_name(status),
        version: endpoint.map(|endpoint| endpoint.version.clone()),
        term: endpoint.and_then(|endpoint| endpoint.term),
        lag: cluster.and_then(|cluster| cluster.lag(status)),
        bytes: endpoint.map(|endpoint| endpoint.db_size),
    }
}

fn role_name(status: &MemberStatus, cluster: Option<&ClusterStatus>) -> &'static str {
    let leader_id = match cluster {
        Some(cluster) => cluster.leader_id,
        None => status.endpoint_status().and_then(|endpoint| endpoint.leader_id),
    };
    if status.member.is_learner {
        "learner"
    } else if leader_id == Some(status.member.id) {
        "leader"
    } else {
        "voter"
    }
}

fn state_name(status: &MemberStatus) -> &'static str {
    match status.endpoint_status() {
        Some(endpoint) if endpoint.has_quorum() => "live",
        // A learner serves no linearizable read, so knowing a leader is enough.
        Some(endpoint) if status.member.is_learner && endpoint.has_leader => "live",
        Some(_) => "no-quorum",
        None if !status.member.has_started() => "unstarted",
        None if status.reply.is_some() => "silent",
        None => "not-asked",
    }
}

/// Formats the table of members, and a line on the quorum. Returns an empty string if there are no members to show.
fn format_members(rows: &[MemberRow], cluster: Option<&ClusterStatus>) -> String {
    if rows.is_empty() {
        return String::new();
    }

    let mut lines = vec![COLUMNS.map(str::to_owned)];
    lines.extend(rows.iter().map(format_cells));
    let mut text = format_table(&lines);

    if let Some(cluster) = cluster {
        text += &format!(
            "Cluster {}: {}.\n",
            optional_cell(cluster.cluster_id),
            cluster.describe_quorum()
        );
    }
    escape_control_characters(&format!("{text}\n"))
}

fn format_cells(row: &MemberRow) -> [String; COLUMNS.len()] {
    [
        cell(row.id),
        cell(&row.name),
        cell(row.role),
        cell(row.state),
        optional_cell(row.version.as_ref()),
        optional_cell(row.term),
        optional_cell(row.lag),
        optional_cell(row.bytes.map(HumanBytes)),
        cell(row.peer_urls.join(",")),
    ]
}

/// Formats a value for the table, with control characters escaped. An empty one becomes a dash.
fn cell(value: impl ToString) -> String {
    let text = value.to_string();
    if text.is_empty() {
        return "-".to_owned();
    }
    text.escape_debug().to_string()
}

fn optional_cell(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), cell)
}
