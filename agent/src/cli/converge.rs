//! The `converge` command: its arguments and its output.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{OutputArgs, escape_control_characters, print_stderr, with_schema_version};
use joinwright_model::pluralise;
use serde_json::json;

use super::change_report::print_changes;
use super::duration::parse_duration;
use crate::bundle::Bundle;
use crate::converge::{self, Converge};
use crate::host::{is_root, locks};

const NO_CHANGE_REASON: &str = "what runs on this node agrees with its bundle";

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's bundle, such as out/archives/NAME.tar.gz. Default: the installed one
    bundle: Option<PathBuf>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop waiting for other nodes, or for a drain, after this long. A step that has begun is finished or undone
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
    timeout: Duration,
    #[command(flatten)]
    pub output: OutputArgs,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    anyhow::ensure!(
        is_root(),
        "only root can read this node's settings. Run the command with sudo"
    );
    let deadline = Instant::now() + arguments.timeout;
    if arguments.dry_run {
        let plan = converge::dry_run(&Converge::new(open_bundle(arguments)?, deadline)?)?;
        return print_changes(
            &plan.describe_steps(),
            &plan.notes,
            Some(plan.diff.clone()),
            arguments.output,
            NO_CHANGE_REASON,
        );
    }

    let _lock = locks::lock_bootstrap()?;
    super::logging::log_to_journal();
    let mut run = Converge::new(open_bundle(arguments)?, deadline)?;
    let error = converge::run(&mut run).err();

    let node = &run.plan().node.name;
    let error_text = error.as_ref().map(|error| format!("{error:#}"));
    let result = json!({
        "node": node,
        "changed": !run.changes.is_empty(),
        "changes": run.changes,
        "notes": run.notes,
        "error": error_text,
    });
    arguments
        .output
        .print_result(&with_schema_version(result), || match (&error, run.changes.len()) {
            (Some(_), _) => String::new(),
            (None, 0) => format!("No change: {NO_CHANGE_REASON}.\n"),
            (None, count) => format!(
                "Made {} on {node}, which now agrees with its bundle.\n",
                pluralise(count, "change")
            ),
        })?;
    if let Some(text) = error_text {
        log::error!("converge: {text}");
        print_stderr(&format!("error: {}", escape_control_characters(&text)));
    }
    Ok(error.as_ref().map_or(Exit::Success, Exit::from_error))
}

fn open_bundle(arguments: &Arguments) -> Result<Bundle> {
    match &arguments.bundle {
        Some(path) => crate::pool::open_bundle(path),
        None => Bundle::read_installed()?
            .ok_or_else(|| bad_input("no bundle is installed. Name one, such as out/archives/NAME.tar.gz"))?
            .with_host_files(),
    }
}
