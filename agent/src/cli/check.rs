use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{Format, Output, print};
use joinwright_common::report_text::{self, Style};
use joinwright_model::join;
use joinwright_model::report::{Phase, Status};

use crate::bundle::{Bundle, INSTALLED};
use crate::checks;
use crate::checks::Selector;
use crate::checks::survey::survey;
use crate::cli::duration::duration;
use crate::daemon::server;
use crate::facts::expected::{Expected, Hints};
use crate::facts::{Facts, Memory};
use crate::retry::{Retry, RetryError};
use anyhow::Context;
use joinwright_model::report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's bundle [default: the installed one, or else what the host shows]
    #[arg(long, value_name = "BUNDLE")]
    bundle: Option<PathBuf>,
    /// pre-join or post-join [default: what the host shows]
    #[arg(long)]
    phase: Option<Phase>,
    /// Run only this check or family; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    only: Vec<Selector>,
    /// Leave out this check or family; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    skip: Vec<Selector>,
    /// Exit with 1 on warnings
    #[arg(long)]
    strict: bool,
    /// Check again until the exit code would be 0, for at most this long, such as 90s or 5m; answer peers meanwhile
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
    /// List the checks that passed or were skipped, too
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    hints: Hints,
}

impl Arguments {
    fn expected(&self, given: Option<&Bundle>) -> Result<Expected> {
        match given.cloned().map_or_else(Bundle::installed, |given| Ok(Some(given)))? {
            Some(_) if !self.hints.is_empty() => Err(bad_input(format!(
                "--role, --cni and --endpoint are for a host without a bundle, and {INSTALLED} is one"
            ))),
            Some(bundle) => Ok(Expected::from_bundle(bundle, self.phase)),
            None => Ok(Expected::discover(&self.hints, self.phase)),
        }
    }
}

/// Runs the checks once, or with `--wait` until they pass or the time is up. Returns the last report.
fn check_until_passing(
    arguments: &Arguments,
    bundle: Option<&Bundle>,
    checks: &[&'static checks::Check],
    memory: &Memory,
) -> Result<Report> {
    let mildest_problem = if arguments.strict {
        Status::Warn
    } else {
        Status::Unknown
    };
    let mut last_report = None;
    let result = Retry::within(arguments.wait.unwrap_or_default()).run(|| {
        let facts = Facts::new(arguments.expected(bundle)?).remembering(memory);
        let report = last_report.insert(survey(&facts, checks));
        if Exit::of_report(report, arguments.strict) == Exit::Fine {
            return Ok(());
        }
        let problems = report
            .findings
            .iter()
            .filter(|finding| finding.status >= mildest_problem);
        let ids = join(problems.map(|finding| &finding.id), ", ");
        Err(RetryError::Transient(format!("these checks do not pass: {ids}")))
    });
    if let Err(RetryError::Fatal(error)) = result {
        return Err(error);
    }
    last_report.context("no check has run")
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let is_in = |selectors: &[Selector], check| selectors.iter().any(|selector| selector.picks(check));
    let chosen = checks::all()
        .filter(|check| (arguments.only.is_empty() || is_in(&arguments.only, check)) && !is_in(&arguments.skip, check));
    let chosen: Vec<_> = chosen.collect();
    if chosen.is_empty() {
        return Err(bad_input("--only and --skip leave no check to run"));
    }
    let given = arguments.bundle.as_deref().map(Bundle::open).transpose()?;
    let waits_for_peers = arguments.wait.is_some() && chosen.iter().any(|check| check.family() == "peer");
    let stand_in = if waits_for_peers {
        arguments
            .expected(given.as_ref())?
            .bundle()
            .cloned()
            .and_then(server::stand_in)
    } else {
        None
    };
    let memory = Memory::default();
    let report = check_until_passing(arguments, given.as_ref(), &chosen, &memory)?;
    match arguments.output.format {
        Format::Json => arguments.output.result(&report, String::new)?,
        Format::Text => print(&report_text::render(&report, arguments.verbose, Style::of_stdout()))?,
    }
    stand_in.inspect(|agent| agent.linger(memory.peers.waiting()));
    Ok(Exit::of_report(&report, arguments.strict))
}
