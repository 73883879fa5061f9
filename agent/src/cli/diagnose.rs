//! `joinwright-agent diagnose`: explains the known messages in a log, and runs the checks that would confirm their
//! causes.

use std::fs::File;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{OutputArgs, OutputFormat, print_stderr, print_stdout, with_schema_version};
use joinwright_common::report_text::{self, Style};
use joinwright_model::names::Role;
use joinwright_model::report::{Finding, Report, Status};
use joinwright_model::{join, pluralise};
use serde::Serialize;
use serde_json::Value as Json;

use crate::checks;
use crate::checks::runner::run_checks;
use crate::cli::duration::parse_duration;
use crate::diagnose::{Diagnosis, KnownMessage, Occurrences, Scanner, journal, pod_logs, stream};
use crate::etcd::local;
use crate::facts::Facts;
use crate::facts::expected::{DiscoveryHints, ExpectedState};
use crate::host::exec;

const DEFAULT_SINCE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Arguments {
    /// A log file, which may be gzipped, or - for standard input [default: what is piped in, or else this host's logs]
    log: Option<PathBuf>,
    /// How far back to read this host's logs of the kubelet, the runtime, etcd and the control plane [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "log")]
    since: Option<Duration>,
    /// Do not run checks on this host, for example because the log is from another one
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// Scans the log, runs the checks that would confirm the causes of its messages, and prints both results.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let diagnosis = scan_log(arguments)?;
    let report = if arguments.no_check {
        None
    } else {
        run_related_checks(&diagnosis)?
    };
    let report = report.as_ref();

    match arguments.output.format {
        OutputFormat::Text => print_stdout(&format_diagnosis(&diagnosis, report, Style::for_stdout()))?,
        OutputFormat::Json => {
            let json = to_json(&diagnosis, report)?;
            arguments.output.print_result(&with_schema_version(json), String::new)?;
        }
    }
    Ok(exit_code(&diagnosis, report))
}

/// Scans the log that the arguments select. An empty log is an error.
fn scan_log(arguments: &Arguments) -> Result<Diagnosis> {
    let diagnosis = if let Some(path) = &arguments.log {
        scan_file(path)?
    } else if let Some(since) = arguments.since {
        scan_host_logs(since)?
    } else {
        scan_stdin_or_host_logs()?
    };
    if diagnosis.lines > 0 {
        return Ok(diagnosis);
    }

    if arguments.log.is_some() {
        return Err(Exit::Undetermined.error("the log is empty"));
    }
    Err(Exit::Undetermined.error(format!(
        "the journal has no lines from {}. Run this as root, look further back with --since, or name a file",
        join(journal::UNITS, ", ")
    )))
}

/// Scans a file, or standard input if `path` is `-`.
fn scan_file(path: &Path) -> Result<Diagnosis> {
    let mut scanner = Scanner::new()?;
    let result = if path.to_str() == Some("-") {
        stream::scan(&mut scanner, std::io::stdin())
    } else {
        match File::open(path) {
            Ok(file) => stream::scan(&mut scanner, file),
            Err(error) => Err(error.into()),
        }
    };
    result.map_err(|error| bad_input(format!("cannot read {}: {error}", path.display())))?;
    Ok(scanner.finish())
}

/// Scans this host's journal, and then the logs of its static pods.
fn scan_host_logs(max_age: Duration) -> Result<Diagnosis> {
    let mut scanner = Scanner::new()?;
    journal::scan(&mut scanner, max_age).map_err(|error| Exit::Undetermined.error(error))?;

    let start = SystemTime::now().checked_sub(max_age).unwrap_or(SystemTime::UNIX_EPOCH);
    if let Err(error) = pod_logs::scan(&mut scanner, Path::new(pod_logs::LOG_DIR), start) {
        print_stderr(&format!(
            "note: not all logs of the static pods could be read: {error:#}"
        ));
    }
    Ok(scanner.finish())
}

fn scan_stdin_or_host_logs() -> Result<Diagnosis> {
    if is_stdin_a_file_or_pipe() {
        print_stderr("reading standard input; to read this host's logs instead, pass --since");
        let diagnosis = scan_file(Path::new("-"))?;
        // Ansible and cloud-init run commands with an empty pipe as standard input, which is not meant as a log.
        if diagnosis.lines > 0 {
            return Ok(diagnosis);
        }
        print_stderr("standard input is empty; reading this host's logs instead");
    }
    scan_host_logs(DEFAULT_SINCE)
}

fn is_stdin_a_file_or_pipe() -> bool {
    let metadata = Path::new("/dev/stdin").metadata();
    metadata.is_ok_and(|stdin| stdin.is_file() || stdin.file_type().is_fifo())
}

/// Runs the checks that would confirm the causes of the log's messages. Returns `None` if there are no such checks, or
/// if this host is not a node.
fn run_related_checks(diagnosis: &Diagnosis) -> Result<Option<Report>> {
    let is_related = |id: &str| diagnosis.messages.iter().any(|message| is_related_check(message, id));
    let related_checks: Vec<_> = checks::all().filter(|check| is_related(check.id)).collect();
    if related_checks.is_empty() {
        return Ok(None);
    }

    let expected = read_expected_with_etcd_role()?;
    let is_installed = |name: &str| exec::find_executable(name).is_some();
    let is_node = expected.has_bundle() || ["kubelet", "kubeadm", "etcd"].into_iter().any(is_installed);
    if !is_node {
        return Ok(None);
    }
    Ok(Some(run_checks(&Facts::new(expected), &related_checks)))
}

/// Whether the check is one of those that would confirm the cause of `message`.
fn is_related_check(message: &KnownMessage, check_id: &str) -> bool {
    message.signature.checks.iter().any(|id| id == check_id)
}

/// Reads what is expected of this host, and adds the etcd role if the host runs etcd.service.
///
/// Without a bundle, that role is not detected on a host that has no API server. Unlike `check`, this command has no
/// `--role` with which the user could name it.
fn read_expected_with_etcd_role() -> Result<ExpectedState> {
    let expected = ExpectedState::of_this_host()?;
    if expected.has_bundle() || expected.is_control_plane() {
        return Ok(expected);
    }
    let runs_etcd = local::find_unit()?.is_some_and(|unit| unit.is_active_or_enabled());
    if !runs_etcd {
        return Ok(expected);
    }

    let mut roles = vec![Role::Etcd];
    if expected.has_joined() {
        roles.push(Role::Worker);
    }
    let assumed_phase = None;
    Ok(ExpectedState::discover(
        &DiscoveryHints::with_roles(roles.into_iter().collect()),
        assumed_phase,
    ))
}

/// Whether this host's checks confirm the cause of a log message. It is the message's `verdict` in JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum MessageVerdict {
    /// One of the message's checks fails or warns.
    Confirmed,
    /// Its checks pass, so the problem is over or is on another host.
    NotNow,
    /// No check has run, or none could tell.
    Unchecked,
    /// The message is routine.
    Harmless,
}

impl MessageVerdict {
    fn of(message: &KnownMessage, report: Option<&Report>) -> Self {
        if message.signature.harmless {
            return Self::Harmless;
        }
        let findings = related_findings(message, report);
        let statuses: Vec<_> = findings.iter().map(|finding| finding.status).collect();
        // Statuses sort by severity, so a maximum of `Pass` means that some checks passed and the rest were skipped.
        if statuses.contains(&Status::Fail) || statuses.contains(&Status::Warn) {
            Self::Confirmed
        } else if statuses.into_iter().max() == Some(Status::Pass) {
            Self::NotNow
        } else {
            Self::Unchecked
        }
    }

    /// The verdict's name in the text output.
    fn label(self) -> &'static str {
        match self {
            Self::Confirmed => "CONFIRMED",
            Self::NotNow => "NOT NOW",
            Self::Unchecked => "LIKELY",
            Self::Harmless => "HARMLESS",
        }
    }
}

/// Returns the findings of the checks that are related to `message`.
fn related_findings<'a>(message: &KnownMessage, report: Option<&'a Report>) -> Vec<&'a Finding> {
    let Some(report) = report else {
        return Vec::new();
    };
    report
        .findings
        .iter()
        .filter(|finding| is_related_check(message, &finding.id))
        .collect()
}

fn exit_code(diagnosis: &Diagnosis, report: Option<&Report>) -> Exit {
    if report.is_some_and(|report| report.status == Status::Fail) {
        return Exit::Failed;
    }
    let is_unchecked = |message| MessageVerdict::of(message, report) == MessageVerdict::Unchecked;
    if diagnosis.messages.iter().any(is_unchecked) || diagnosis.unknown_errors.count > 0 {
        return Exit::Undetermined;
    }
    Exit::Success
}

fn to_json(diagnosis: &Diagnosis, report: Option<&Report>) -> Result<Json> {
    let mut json = serde_json::to_value(diagnosis)?;
    for (index, message) in diagnosis.messages.iter().enumerate() {
        json["messages"][index]["verdict"] = serde_json::to_value(MessageVerdict::of(message, report))?;
    }
    json["report"] = serde_json::to_value(report)?;
    Ok(json)
}

fn format_diagnosis(diagnosis: &Diagnosis, report: Option<&Report>, style: Style) -> String {
    let mut text = String::new();
    for message in &diagnosis.messages {
        text += &format_message(message, report, style);
        text.push('\n');
    }
    if diagnosis.unknown_errors.count > 0 {
        text += "UNKNOWN errors, which joinwright cannot explain\n";
        text += &format_occurrences(&diagnosis.unknown_errors, style);
        text.push('\n');
    }

    let lines = pluralise(usize::try_from(diagnosis.lines).unwrap_or(usize::MAX), "line");
    text += &format!(
        "{lines} read: {}\n",
        pluralise(diagnosis.messages.len(), "known message")
    );
    if let Some(report) = report {
        text.push('\n');
        let verbose = false;
        text += &report_text::format_report(report, verbose, style);
    }
    text
}

fn format_message(message: &KnownMessage, report: Option<&Report>, style: Style) -> String {
    let verdict = MessageVerdict::of(message, report);
    let mut text = format!("{} {}\n", verdict.label(), message.signature.id);
    text += &style.paragraph("  ", &message.signature.cause);
    text += &format_occurrences(&message.occurrences, style);
    if let Some(advice) = advice_for(message, verdict, report) {
        text += &style.paragraph("  > ", &advice);
    }
    text
}

fn format_occurrences(occurrences: &Occurrences, style: Style) -> String {
    let first = occurrences.first_line;
    let location = match occurrences.count {
        1 => format!("line {first}"),
        times => format!("{times} times, in lines {first} to {}", occurrences.last_line),
    };
    style.paragraph("  - ", &format!("{location}: {}", occurrences.example))
}

/// What the checks say about a message, or how to run them.
fn advice_for(message: &KnownMessage, verdict: MessageVerdict, report: Option<&Report>) -> Option<String> {
    let check_ids = join(&message.signature.checks, ",");
    match verdict {
        MessageVerdict::Harmless => None,
        MessageVerdict::Confirmed => Some("See the checks below.".to_owned()),
        MessageVerdict::NotNow => Some(format!(
            "The checks ({check_ids}) find nothing wrong on this host. The problem is over, or is on another host."
        )),
        MessageVerdict::Unchecked if check_ids.is_empty() => None,
        MessageVerdict::Unchecked => Some(match related_findings(message, report).first() {
            Some(finding) => format!(
                "The check {} cannot confirm it on this host: {}.",
                finding.id, finding.summary
            ),
            None => {
                format!("To confirm it, run `joinwright-agent check --only {check_ids}` on the host that logged it.")
            }
        }),
    }
}
