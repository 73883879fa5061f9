use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{Format, Output, print, tell};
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

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let is_in = |selectors: &[Selector], check| selectors.iter().any(|selector| selector.picks(check));
    let chosen = checks::all()
        .filter(|check| (arguments.only.is_empty() || is_in(&arguments.only, check)) && !is_in(&arguments.skip, check));
    let chosen: Vec<_> = chosen.collect();
    if chosen.is_empty() {
        return Err(bad_input("--only and --skip leave no check to run"));
    }
    let given = arguments.bundle.as_deref().map(Bundle::open).transpose()?;
    let (start, mut pause, mut waiting_for) = (Instant::now(), Duration::from_millis(250), String::new());
    let waits_for_peers = arguments.wait.is_some() && chosen.iter().any(|check| check.family() == "peer");
    let stand_in = if waits_for_peers {
        arguments.expected(given.as_ref())?.bundle.and_then(server::stand_in)
    } else {
        None
    };
    let memory = Memory::default();
    let report = loop {
        let report = survey(
            &Facts::new(arguments.expected(given.as_ref())?).remembering(&memory),
            &chosen,
        );
        let left = arguments.wait.unwrap_or_default().saturating_sub(start.elapsed());
        if Exit::of_report(&report, arguments.strict) == Exit::Fine || left.is_zero() {
            break report;
        }
        let least = if arguments.strict {
            Status::Warn
        } else {
            Status::Unknown
        };
        let open = join(
            report
                .findings
                .iter()
                .filter(|finding| finding.status >= least)
                .map(|finding| &finding.id),
            ", ",
        );
        if open != waiting_for {
            tell(&format!("waiting for {open}"));
            waiting_for = open;
        }
        std::thread::sleep(pause.min(left));
        pause = (pause * 2).min(Duration::from_secs(2));
    };
    match arguments.output.format {
        Format::Json => arguments.output.result(&report, String::new)?,
        Format::Text => print(&report_text::render(&report, arguments.verbose, Style::of_stdout()))?,
    }
    stand_in.inspect(|agent| agent.linger(memory.peers.waiting()));
    Ok(Exit::of_report(&report, arguments.strict))
}
