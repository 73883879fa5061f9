use anyhow::Result;
use indicatif::HumanBytes;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Format, Output, print, printable, table};
use joinwright_common::report_text::{self, Style};
use joinwright_model::report::Report;
use serde::Serialize;

use crate::checks;
use crate::checks::survey::survey;
use crate::etcd::roster::{ClusterStatus, MemberStatus, views};
use crate::etcd::view::View;
use crate::etcd::{Id, Member};
use crate::facts::Facts;
use crate::facts::expected::Access;

#[derive(clap::Args)]
pub struct Arguments {
    /// List the checks that passed or were skipped, too
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    access: Access,
}

/// What is not known is null.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: Id,
    name: String,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
    role: &'static str,
    state: &'static str,
    version: Option<String>,
    term: Option<u64>,
    lag: Option<u64>,
    bytes: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome<'a> {
    #[serde(flatten)]
    report: &'a Report,
    cluster_id: Option<Id>,
    has_quorum: Option<bool>,
    may_fail: Option<usize>,
    members: &'a [Row],
}

fn row(seat: &MemberStatus, roster: Option<&ClusterStatus>) -> Row {
    let (
        Member {
            id,
            name,
            peer_urls,
            client_urls,
            is_learner,
        },
        view,
    ) = (seat.member.clone(), seat.view());
    let leader = roster.map_or(view.and_then(|view| view.leader), |roster| roster.leader);
    let role = [(is_learner, "learner"), (leader == Some(id), "leader")]
        .into_iter()
        .find(|(is, _)| *is);
    let state = match view {
        Some(view) if view.has_quorum() || (is_learner && view.has_leader) => "live",
        Some(_) => "no-quorum",
        None if !seat.member.has_started() => "unstarted",
        None if seat.answer.is_some() => "silent",
        None => "not-asked",
    };
    Row {
        id,
        name,
        peer_urls,
        client_urls,
        role: role.map_or("voter", |(_, role)| role),
        state,
        version: view.map(|view| view.version.clone()),
        term: view.and_then(|view| view.term),
        lag: roster.and_then(|roster| roster.lag(seat)),
        bytes: view.map(|view| view.size),
    }
}

/// Without one list of members, each endpoint stands for itself.
fn lone_seat(url: &joinwright_model::net::EtcdUrl, view: &View) -> MemberStatus {
    let listed = view
        .members
        .iter()
        .flatten()
        .find(|member| member.id == view.member)
        .cloned();
    let bare = || Member {
        id: view.member,
        client_urls: vec![url.to_string()],
        is_learner: view.is_learner,
        ..Member::default()
    };
    let answer = crate::etcd::view::Answer {
        url: url.clone(),
        view: Ok(view.clone()),
    };
    MemberStatus {
        member: listed.unwrap_or_else(bare),
        answer: Some(answer),
    }
}

fn text(rows: &[Row], roster: Option<&ClusterStatus>) -> String {
    let or_dash = |cell: Option<String>| {
        cell.filter(|cell| !cell.is_empty())
            .map_or("-".to_owned(), |cell| cell.escape_debug().to_string())
    };
    let cells = |row: &Row| {
        let numbers = [row.term, row.lag].map(|number| number.map(|number| number.to_string()));
        let [term, lag] = numbers;
        let size = row.bytes.map(|bytes| HumanBytes(bytes).to_string());
        let [id, name, role, state] =
            [&row.id.to_string(), &row.name, row.role, row.state].map(|cell| Some(cell.to_owned()));
        [
            id,
            name,
            role,
            state,
            row.version.clone(),
            term,
            lag,
            size,
            Some(row.peer_urls.join(",")),
        ]
        .map(or_dash)
    };
    let head = [
        "ID",
        "NAME",
        "ROLE",
        "STATE",
        "VERSION",
        "TERM",
        "LAG",
        "SIZE",
        "PEER URLS",
    ]
    .map(str::to_owned);
    let summary = roster.map_or(String::new(), |roster| {
        format!(
            "Cluster {}: {}.\n",
            or_dash(roster.cluster.map(|id| id.to_string())),
            roster.describe_quorum()
        )
    });
    let lines: Vec<_> = [head].into_iter().chain(rows.iter().map(cells)).collect();
    if rows.is_empty() {
        String::new()
    } else {
        printable(&format!("{}{summary}\n", table(&lines)))
    }
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let facts = Facts::new(arguments.access.expected()?);
    let report = survey(
        &facts,
        &checks::all()
            .filter(|check| check.family() == "etcd")
            .collect::<Vec<_>>(),
    );
    let roster = facts.roster().ok();
    let roster = roster.as_ref();
    let lone = || {
        views(facts.etcd().map_or(&[], Vec::as_slice))
            .iter()
            .map(|(url, view)| lone_seat(url, view))
            .collect()
    };
    let seats: Vec<MemberStatus> = roster.map_or_else(lone, |roster| roster.seats.clone());
    let members: Vec<_> = seats.iter().map(|seat| row(seat, roster)).collect();
    let outcome = Outcome {
        report: &report,
        cluster_id: roster.and_then(|roster| roster.cluster),
        has_quorum: roster.map(ClusterStatus::has_quorum),
        may_fail: roster.map(ClusterStatus::may_fail),
        members: &members,
    };
    match arguments.output.format {
        Format::Json => arguments.output.result(&outcome, String::new)?,
        Format::Text => {
            print(&(text(&members, roster) + &report_text::render(&report, arguments.verbose, Style::of_stdout())))?
        }
    }
    Ok(Exit::of_report(&report, false))
}
