use std::fs::File;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{Format, Output, print, tell, versioned};
use joinwright_common::report_text::{self, Style};
use joinwright_model::names::Role;
use joinwright_model::report::{Finding, Report, Status};
use joinwright_model::{count, join};
use serde::Serialize;

use crate::checks;
use crate::checks::survey::survey;
use crate::cli::duration::duration;
use crate::diagnose::{Diagnosis, Group, Scanner, Seen, pod_logs, stream};
use crate::etcd::local;
use crate::facts::Facts;
use crate::facts::expected::{Expected, Hints};
use crate::host::program;

const UNITS: [&str; 4] = ["kubelet", "containerd", "crio", "etcd"];
const RECENT: Duration = Duration::from_secs(3600);
const JOURNAL_PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Arguments {
    /// A file, gzipped or not, or - for standard input [default: what is piped in, or else this host's logs]
    log: Option<PathBuf>,
    /// Read this much of the logs of the kubelet, the runtime, etcd and the control plane [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "log")]
    since: Option<Duration>,
    /// Run no check, as for another host's log
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    pub output: Output,
}

fn read_file(path: &Path) -> Result<Diagnosis> {
    let mut scanner = Scanner::new()?;
    let read = match path.to_str() {
        Some("-") => stream::read(&mut scanner, std::io::stdin()),
        _ => File::open(path)
            .map_err(Into::into)
            .and_then(|file| stream::read(&mut scanner, file)),
    };
    read.map_err(|error| bad_input(format!("cannot read {}: {error}", path.display())))?;
    Ok(scanner.finish())
}

fn read_journal(scanner: &mut Scanner, since: Duration) -> Result<()> {
    let mut last = String::new();
    let chosen: Vec<_> = UNITS
        .map(|unit| format!("--unit={unit}"))
        .into_iter()
        .chain([format!("--since=-{}s", since.as_secs())])
        .collect();
    let flags = ["--no-pager", "--quiet", "--all"]
        .into_iter()
        .chain(chosen.iter().map(String::as_str));
    let ended = program::follow(
        "journalctl",
        &flags.collect::<Vec<_>>(),
        Instant::now() + JOURNAL_PATIENCE,
        |line| {
            scanner.line(line.as_bytes());
            line.clone_into(&mut last);
        },
    );
    match ended.map_err(|error| Exit::Undetermined.error(error))? {
        Some(true) => Ok(()),
        Some(false) => Err(Exit::Undetermined.error(format!("cannot read the journal: {last:.300}"))),
        None => Err(Exit::Undetermined.error("journalctl takes too long. Ask for less with --since")),
    }
}

fn read_this_host(since: Duration) -> Result<Diagnosis> {
    let mut scanner = Scanner::new()?;
    read_journal(&mut scanner, since)?;
    let start = SystemTime::now().checked_sub(since).unwrap_or(SystemTime::UNIX_EPOCH);
    if let Err(error) = pod_logs::read(&mut scanner, Path::new(pod_logs::FOLDER), start) {
        tell(&format!("note: the static pods' logs were not all read: {error:#}"));
    }
    Ok(scanner.finish())
}

/// Ansible and cloud-init leave an empty pipe there, which is no log.
fn read_default() -> Result<Diagnosis> {
    let is_piped = Path::new("/dev/stdin")
        .metadata()
        .is_ok_and(|it| it.is_file() || it.file_type().is_fifo());
    if is_piped {
        tell("reading standard input; --since reads this host's logs");
    }
    let piped = is_piped.then(|| read_file(Path::new("-"))).transpose()?;
    match piped {
        Some(diagnosis) if diagnosis.lines > 0 => return Ok(diagnosis),
        Some(_) => tell("standard input is empty, so this reads this host's logs"),
        None => {}
    }
    read_this_host(RECENT)
}

/// `None` on a host that is no node.
fn run_checks(diagnosis: &Diagnosis) -> Result<Option<Report>> {
    let is_named = |id: &str| {
        diagnosis
            .messages
            .iter()
            .any(|group| group.signature.checks.iter().any(|it| it == id))
    };
    let chosen: Vec<_> = checks::all().filter(|check| is_named(check.id)).collect();
    if chosen.is_empty() {
        return Ok(None);
    }
    let mut expected = Expected::of_this_host()?;
    // `check` needs --role to see etcd on a host without an API server.
    if !expected.has_bundle() && !expected.is_control_plane() && local::unit()?.is_some_and(|unit| unit.is_in_use()) {
        let roles = [Role::Etcd]
            .into_iter()
            .chain(expected.has_joined().then_some(Role::Worker))
            .collect();
        expected = Expected::discover(&Hints::of_roles(roles), None);
    }
    let is_node = expected.has_bundle()
        || ["kubelet", "kubeadm", "etcd"]
            .iter()
            .any(|it| program::find(it).is_some());
    Ok(is_node.then(|| survey(&Facts::new(expected), &chosen)))
}

/// What the checks of this host make of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Confirmed,
    NotNow,
    Unchecked,
    Harmless,
}

fn findings_of<'a>(group: &'a Group, report: Option<&'a Report>) -> impl Iterator<Item = &'a Finding> {
    report
        .into_iter()
        .flat_map(|it| &it.findings)
        .filter(|it| group.signature.checks.contains(&it.id))
}

fn verdict(group: &Group, report: Option<&Report>) -> Verdict {
    let own = || findings_of(group, report);
    match own().map(|finding| finding.status).max() {
        _ if group.signature.harmless => Verdict::Harmless,
        _ if own().any(|finding| [Status::Fail, Status::Warn].contains(&finding.status)) => Verdict::Confirmed,
        Some(Status::Pass) => Verdict::NotNow,
        _ => Verdict::Unchecked,
    }
}

fn describe(
    Seen {
        count: times,
        first_line,
        last_line,
        example,
    }: &Seen,
    style: Style,
) -> String {
    let lines = match times {
        1 => format!("line {first_line}"),
        _ => format!("{times} times, in lines {first_line} to {last_line}"),
    };
    style.paragraph("  - ", &format!("{lines}: {example}"))
}

fn text(diagnosis: &Diagnosis, verdicts: &[Verdict], report: Option<&Report>, style: Style) -> String {
    let mut text = String::new();
    for (group @ Group { signature, seen }, verdict) in diagnosis.messages.iter().zip(verdicts) {
        let checks = join(&signature.checks, ",");
        let (label, next) = match verdict {
            Verdict::Harmless => ("HARMLESS", None),
            Verdict::Confirmed => ("CONFIRMED", Some("See the checks below.".to_owned())),
            Verdict::NotNow => (
                "NOT NOW",
                Some(format!(
                    "Nothing is wrong here by {checks}: it is past, or on another host."
                )),
            ),
            Verdict::Unchecked if checks.is_empty() => ("LIKELY", None),
            Verdict::Unchecked if let Some(first) = findings_of(group, report).next() => (
                "LIKELY",
                Some(format!("Here, {} cannot tell: {}.", first.id, first.summary)),
            ),
            Verdict::Unchecked => (
                "LIKELY",
                Some(format!(
                    "To confirm it, run `joinwright-agent check --only {checks}` on that host."
                )),
            ),
        };
        text += &format!(
            "{label} {}\n{}{}",
            signature.id,
            style.paragraph("  ", &signature.cause),
            describe(seen, style)
        );
        text += &(next.map(|next| style.paragraph("  > ", &next)).unwrap_or_default() + "\n");
    }
    if diagnosis.unknown_errors.count > 0 {
        text += &format!(
            "UNKNOWN errors, which joinwright cannot explain\n{}\n",
            describe(&diagnosis.unknown_errors, style)
        );
    }
    let lines = count(usize::try_from(diagnosis.lines).unwrap_or(usize::MAX), "line");
    text += &format!("{lines} read: {}\n", count(diagnosis.messages.len(), "known message"));
    text + &report
        .map(|report| format!("\n{}", report_text::render(report, false, style)))
        .unwrap_or_default()
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let diagnosis = match (&arguments.log, arguments.since) {
        (Some(path), _) => read_file(path)?,
        (None, Some(since)) => read_this_host(since)?,
        (None, None) => read_default()?,
    };
    if diagnosis.lines == 0 {
        let why = if arguments.log.is_some() {
            "the log is empty".to_owned()
        } else {
            format!(
                "the journal shows nothing of {}. Run this as root, look further back with --since, or name a file",
                join(UNITS, ", ")
            )
        };
        return Err(Exit::Undetermined.error(why));
    }
    let report = if arguments.no_check {
        None
    } else {
        run_checks(&diagnosis)?
    };
    let verdicts: Vec<_> = diagnosis
        .messages
        .iter()
        .map(|group| verdict(group, report.as_ref()))
        .collect();
    match arguments.output.format {
        Format::Text => print(&text(&diagnosis, &verdicts, report.as_ref(), Style::of_stdout()))?,
        Format::Json => {
            let mut json = serde_json::to_value(&diagnosis)?;
            for (index, verdict) in verdicts.iter().enumerate() {
                json["messages"][index]["verdict"] = serde_json::to_value(verdict)?;
            }
            json["report"] = serde_json::to_value(&report)?;
            arguments.output.result(&versioned(json), String::new)?;
        }
    }
    Ok(match report {
        Some(report) if report.status == Status::Fail => Exit::Failed,
        _ if verdicts.contains(&Verdict::Unchecked) || diagnosis.unknown_errors.count > 0 => Exit::Undetermined,
        _ => Exit::Fine,
    })
}
