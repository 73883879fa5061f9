//! The `bootstrap` command: its arguments and its output.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, OutputFormat, print_stderr, print_stdout};
use joinwright_common::report_text::{self, Style};
use joinwright_model::pluralise;

use super::change_report;
use crate::bootstrap::{self, Bootstrap, BootstrapResult, Options};
use crate::bundle::Bundle;
use crate::cli::duration::parse_duration;
use crate::host::locks;

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's bundle, such as out/nodes/NAME or out/archives/NAME.tar.gz, or its pool's
    bundle: PathBuf,
    /// Give up after this long; the next run resumes where this one stopped
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "20m")]
    timeout: Duration,
    /// Initialise the cluster even if other nodes do not answer. Use this only if you are sure that no cluster exists
    #[arg(long)]
    found: bool,
    /// On a reinstalled host, first remove the host's old etcd member, if that member is provably gone. After a restore
    /// of etcd, join the restored cluster
    #[arg(long)]
    repair: bool,
    /// On a reinstalled host, when no etcd member survives, bring the cluster back from this snapshot
    #[arg(long, value_name = "SNAPSHOT", conflicts_with = "found")]
    restore: Option<PathBuf>,
    /// Show what would change, with secrets hidden, and change nothing; no checks are run
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// Runs the command, saves its result on the host, and prints it.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let options = Options {
        deadline: Instant::now() + arguments.timeout,
        // `--found` means "found a new cluster", and is not the past tense of "find".
        ignores_unreachable_nodes: arguments.found,
        may_repair: arguments.repair,
        snapshot: arguments.restore.clone(),
    };
    if arguments.dry_run {
        return print_dry_run(arguments, options);
    }

    // Take the lock first, so that this run cannot overwrite the result file of another that is still going.
    let _lock = locks::lock_bootstrap()?;
    let mut result = BootstrapResult::start();
    super::logging::log_to_journal();

    let run_error = open_and_run(&arguments.bundle, options, &mut result).err();
    let exit = result.finish(run_error.as_ref());
    let save_error = result.save().err();

    match arguments.output.format {
        OutputFormat::Json => arguments.output.print_result(&result.to_json(), String::new)?,
        OutputFormat::Text => print_stdout(&format_result(&result, run_error.is_none()))?,
    }
    if let Some(error) = &run_error {
        report_error(error);
    }
    if let Some(error) = &save_error {
        report_error(error);
        if exit == Exit::Success {
            return Ok(Exit::Failed);
        }
    }
    Ok(exit)
}

fn open_and_run(bundle_path: &Path, options: Options, result: &mut BootstrapResult) -> Result<()> {
    let bundle = Bundle::open(bundle_path)?;
    bootstrap::run(&mut Bootstrap::new(bundle, options, result)?)
}

fn print_dry_run(arguments: &Arguments, options: Options) -> Result<Exit> {
    let bundle = Bundle::open(&arguments.bundle)?;
    let mut unused_result = BootstrapResult::start();
    let dry_run = bootstrap::dry_run(&mut Bootstrap::new(bundle, options, &mut unused_result)?)?;
    let no_change_reason = "this node already agrees with its bundle";
    change_report::print_changes(
        &dry_run.changes,
        &dry_run.notes,
        Some(dry_run.diff),
        arguments.output,
        no_change_reason,
    )
}

/// Formats the report of the last checks and, if the run succeeded, a closing line.
fn format_result(result: &BootstrapResult, succeeded: bool) -> String {
    let mut text = String::new();
    if let Some(report) = &result.report {
        let verbose = false;
        text += &report_text::format_report(report, verbose, Style::for_stdout());
    }
    if succeeded && let Some(node) = &result.node {
        text += &closing_line(node, result);
    }
    text
}

/// Sums up a run that succeeded. The changes themselves were printed as they were made.
fn closing_line(node: &str, result: &BootstrapResult) -> String {
    if !result.was_already_joined {
        format!("{node} has joined.\n")
    } else if result.changes.is_empty() {
        format!("No change: {node} already agreed with its bundle.\n")
    } else {
        format!("Made {} on {node}.\n", pluralise(result.changes.len(), "change"))
    }
}

/// Writes an error to the journal and to stderr.
fn report_error(error: &anyhow::Error) {
    log::error!("bootstrap: {error:#}");
    print_stderr(&format!("error: {error:#}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_run_that_joins_the_node_says_that_it_has_joined() {
        let mut result = BootstrapResult::start();
        result.node = Some("w1".to_owned());
        result.was_already_joined = true;
        assert_eq!(
            format_result(&result, true),
            "No change: w1 already agreed with its bundle.\n"
        );

        result.changes = vec!["create /a".to_owned(), "create /b".to_owned()];
        assert_eq!(format_result(&result, true), "Made 2 changes on w1.\n");

        result.was_already_joined = false;
        assert_eq!(format_result(&result, true), "w1 has joined.\n");
        assert_eq!(format_result(&result, false), "");
    }
}
