//! The command `check`, which runs the checks on this host and prints the report.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{OutputArgs, OutputFormat, print_stdout};
use joinwright_common::report_text::{self, Style};
use joinwright_model::join;
use joinwright_model::report::{Phase, Report, Status};

use crate::bundle::{Bundle, INSTALLED_MANIFEST};
use crate::checks::runner::run_checks;
use crate::checks::{self, Check, Selector};
use crate::cli::duration::parse_duration;
use crate::daemon::server;
use crate::facts::expected::{DiscoveryHints, ExpectedState};
use crate::facts::{CrossRunState, Facts};
use crate::retry::{Retry, RetryError};

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's bundle [default: the installed one; without one, the settings are read from the host]
    #[arg(long, value_name = "BUNDLE")]
    bundle: Option<PathBuf>,
    /// Which checks apply: pre-join or post-join [default: detected from the host]
    #[arg(long)]
    phase: Option<Phase>,
    /// Run only this check or family of checks; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    only: Vec<Selector>,
    /// Leave out this check or family of checks; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    skip: Vec<Selector>,
    /// Exit with 1 on warnings
    #[arg(long)]
    strict: bool,
    /// Repeat the checks until they pass, for at most this long, such as 90s or 5m; meanwhile, reply to the other
    /// nodes' agents
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Also list the checks that passed or were skipped
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    hints: DiscoveryHints,
}

impl Arguments {
    /// Whether `--only` and `--skip` let this check run.
    fn selects(&self, check: &Check) -> bool {
        let is_included = self.only.is_empty() || self.only.iter().any(|selector| selector.matches(check));
        let is_skipped = self.skip.iter().any(|selector| selector.matches(check));
        is_included && !is_skipped
    }

    /// Returns the settings to check the host against. They come from `given_bundle`, or else from the installed
    /// bundle. With neither, they are read from the host's own files.
    fn read_expected(&self, given_bundle: Option<&Bundle>) -> Result<ExpectedState> {
        let bundle = match given_bundle {
            Some(bundle) => Some(bundle.clone()),
            None => Bundle::read_installed()?,
        };
        let Some(bundle) = bundle else {
            return Ok(ExpectedState::discover(&self.hints, self.phase));
        };

        if !self.hints.is_empty() {
            return Err(bad_input(format!(
                "--role, --cni and --endpoint are for a host without a bundle, so they cannot be used with --bundle \
                 or if {INSTALLED_MANIFEST} exists"
            )));
        }
        Ok(ExpectedState::from_bundle(bundle, self.phase))
    }
}

/// Runs the selected checks, prints the report, and returns the exit code for it.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let selected: Vec<_> = checks::all().filter(|check| arguments.selects(check)).collect();
    if selected.is_empty() {
        return Err(bad_input("--only and --skip leave no check to run"));
    }
    let given_bundle = arguments.bundle.as_deref().map(crate::pool::open_bundle).transpose()?;

    // The peer checks need an agent that replies on both hosts. With `--wait`, this command replies to the other nodes
    // itself, in place of the systemd service.
    let mut temporary_server = None;
    let has_peer_checks = selected.iter().any(|check| check.family() == "peer");
    if arguments.wait.is_some() && has_peer_checks {
        let expected = arguments.read_expected(given_bundle.as_ref())?;
        temporary_server = expected.bundle().cloned().and_then(server::start_temporary_server);
    }

    // What each run of the checks passes on to the next, such as the other nodes' last replies.
    let cross_run_state = CrossRunState::default();
    let report = check_until_passing(arguments, given_bundle.as_ref(), &selected, &cross_run_state)?;
    match arguments.output.format {
        OutputFormat::Json => arguments.output.print_result(&report, String::new)?,
        OutputFormat::Text => print_stdout(&report_text::format_report(
            &report,
            arguments.verbose,
            Style::for_stdout(),
        ))?,
    }

    // Other nodes that are running `check --wait` may still need this host's replies to finish their own checks.
    if let Some(server) = temporary_server {
        server.wait_until_peers_are_served(cross_run_state.last_probe_results.peers_running_check_wait());
    }
    Ok(Exit::from_report(&report, arguments.strict))
}

/// Runs the checks once, or with `--wait` until they pass or the time is up. Returns the last report.
fn check_until_passing(
    arguments: &Arguments,
    given_bundle: Option<&Bundle>,
    checks: &[&'static Check],
    cross_run_state: &CrossRunState,
) -> Result<Report> {
    let mut last_report = None;
    let result = Retry::within(arguments.wait.unwrap_or_default()).run(|| {
        let facts = Facts::new(arguments.read_expected(given_bundle)?).with_cross_run_state(cross_run_state);
        let report = last_report.insert(run_checks(&facts, checks));
        if Exit::from_report(report, arguments.strict) == Exit::Success {
            return Ok(());
        }
        let ids = list_failing_checks(report, arguments.strict);
        Err(RetryError::Transient(format!("these checks do not pass: {ids}")))
    });

    // Running out of time is not an error, because the last report shows what is wrong.
    if let Err(RetryError::Fatal(error)) = result {
        return Err(error);
    }
    last_report.context("no check has run")
}

/// Lists the ids of the checks that prevent the exit code 0. With `is_strict`, that includes warnings.
fn list_failing_checks(report: &Report, is_strict: bool) -> String {
    let threshold = if is_strict { Status::Warn } else { Status::Unknown };
    let failing = report.findings.iter().filter(|finding| finding.status >= threshold);
    join(failing.map(|finding| &finding.id), ", ")
}
