use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Format, Output, print, tell};
use joinwright_common::report_text::{self, Style};

use crate::bootstrap::result::Outcome;
use crate::bootstrap::{DryRun, Options, Run};
use crate::bundle::Bundle;
use crate::cli::duration::duration;
use crate::host::turn;

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's bundle, such as out/nodes/NAME or out/archives/NAME.tar.gz
    bundle: PathBuf,
    /// Give up after this long; running it again resumes
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "20m")]
    timeout: Duration,
    /// Initialise the cluster although other nodes do not answer. Be sure that none exists
    #[arg(long)]
    found: bool,
    /// On a reinstalled host, first remove its earlier etcd member, if that is provably gone
    #[arg(long)]
    repair: bool,
    /// Show what would change, with secrets hidden, and change nothing; runs no check
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub output: Output,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let options = Options {
        deadline: Instant::now() + arguments.timeout,
        ignores_silence: arguments.found,
        may_repair: arguments.repair,
    };
    if arguments.dry_run {
        let DryRun { changes, diff, notes } =
            Run::new(Bundle::open(&arguments.bundle)?, options, &mut Outcome::begin())?.foresee()?;
        return super::apply::list(&changes, &notes, Some(diff), arguments.output, "this node has joined");
    }
    // Until it has the turn, the result file is another run's.
    let (_turn, mut outcome) = (turn::take_long()?, Outcome::begin());
    super::log::to_journal();
    let ended = Bundle::open(&arguments.bundle).and_then(|bundle| Run::new(bundle, options, &mut outcome)?.run());
    let exit = outcome.end(&ended);
    let saved = outcome.save();
    match arguments.output.format {
        Format::Json => arguments.output.result(&outcome.json(), String::new)?,
        Format::Text => {
            let report = outcome
                .report
                .as_ref()
                .map(|report| report_text::render(report, false, Style::of_stdout()));
            let last = match &outcome.node {
                Some(node) if ended.is_ok() && outcome.changes.is_empty() => format!("No change: {node} has joined.\n"),
                Some(node) if ended.is_ok() => format!("{node} has joined.\n"),
                _ => String::new(),
            };
            print(&(report.unwrap_or_default() + &last))?;
        }
    }
    for error in [&ended, &saved].into_iter().filter_map(|it| it.as_ref().err()) {
        log::error!("bootstrap: {error:#}");
        tell(&format!("error: {error:#}"));
    }
    Ok(if saved.is_err() && exit == Exit::Fine {
        Exit::Failed
    } else {
        exit
    })
}
