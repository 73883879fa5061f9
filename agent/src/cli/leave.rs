//! The `node remove` and `reset` commands. Both show a plan, ask for confirmation, and then carry the plan out.

use std::time::Duration;

use anyhow::{Result, bail};
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, print_stderr, with_schema_version};
use joinwright_model::names::NodeName;
use joinwright_model::pluralise;
use serde_json::json;

use super::confirm::{ConfirmationFlags, confirm};
use crate::cli::duration::parse_duration;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::locks;
use crate::host::progress::report_progress;
use crate::reset::{ChangeOutcome, PlannedChange, RemovalPlan, other_node, this_node};

#[derive(clap::Subcommand)]
pub enum NodeCommand {
    /// On a control plane: drain another node, remove its etcd member, and delete its Node
    Remove(RemoveArguments),
}

#[derive(clap::Args)]
pub struct RemoveArguments {
    /// The node to remove; its host may be dead
    name: NodeName,
    /// Give up the drain after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5m")]
    timeout: Duration,
    /// Do not evict the node's pods first, which ignores their disruption budgets
    #[arg(long)]
    no_drain: bool,
    #[command(flatten)]
    pub confirmation: ConfirmationFlags,
}

#[derive(clap::Args)]
pub struct ResetArguments {
    /// Clean up only this host, and leave its Node and its etcd member in the cluster
    #[arg(long)]
    local: bool,
    /// Refuse to run unless this host is the node with this name
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    #[command(flatten)]
    pub confirmation: ConfirmationFlags,
}

/// What a command did, or in a dry run would do.
#[derive(Default)]
struct RemovalResult {
    changes: Vec<String>,
    notes: Vec<String>,
    /// How many notes, from the start of `notes`, were already printed with the plan.
    printed_note_count: usize,
    /// The error that stopped the plan part way.
    error: Option<anyhow::Error>,
}

/// Runs `node remove`.
pub fn run_node_remove(arguments: &RemoveArguments) -> Result<Exit> {
    let drain_timeout = if arguments.no_drain {
        None
    } else {
        Some(arguments.timeout)
    };
    let facts = Facts::new(ExpectedState::of_this_host()?);
    let plan = other_node::build_plan(&facts, &arguments.name, drain_timeout)?;
    confirm_and_run(plan, &arguments.confirmation)
}

/// Runs `reset`.
pub fn run_reset(arguments: &ResetArguments) -> Result<Exit> {
    // The first lock keeps `bootstrap` out, and the second keeps `apply` out. A dry run takes neither.
    let is_dry_run = arguments.confirmation.dry_run;
    let _bootstrap_lock = if is_dry_run {
        None
    } else {
        Some(locks::lock_bootstrap()?)
    };
    let _host_lock = locks::lock_host(is_dry_run)?;

    let expected = ExpectedState::of_this_host()?;
    if let Some(node) = &arguments.node
        && node.as_str() != expected.name
    {
        bail!(
            "nothing was changed, because this host is {}, not {node}",
            expected.name
        );
    }

    let plan = this_node::build_plan(expected, arguments.local)?;
    confirm_and_run(plan, &arguments.confirmation)
}

/// Shows the plan, carries it out if the user agrees, and prints the result. A dry run only shows it.
fn confirm_and_run(plan: RemovalPlan, confirmation: &ConfirmationFlags) -> Result<Exit> {
    let descriptions: Vec<_> = plan.changes.iter().map(|change| change.description.clone()).collect();
    let mut result = RemovalResult {
        notes: plan.notes,
        ..RemovalResult::default()
    };

    if confirmation.dry_run {
        result.changes = descriptions;
    } else if !plan.changes.is_empty() {
        let plan_text = format!("Will:\n{}{}", format_list(&descriptions), result.notes.join("\n"));
        confirm(&plan_text, confirmation.yes)?;
        result.printed_note_count = result.notes.len();

        super::logging::log_to_journal();
        perform_changes(plan.changes, &mut result);
    }

    print_result(&result, confirmation.dry_run, confirmation.output)?;
    Ok(match &result.error {
        Some(error) => Exit::from_error(error),
        None if confirmation.dry_run && !result.changes.is_empty() => Exit::ChangesFound,
        None => Exit::Success,
    })
}

/// Makes the changes in order, and stops at the first one that fails.
fn perform_changes(changes: Vec<PlannedChange>, result: &mut RemovalResult) {
    for PlannedChange { description, perform } in changes {
        match perform() {
            Ok(ChangeOutcome::Done) => {
                report_progress(&format!("done: {description}"));
                result.changes.push(description);
            }
            Ok(ChangeOutcome::Skipped(note)) => result.notes.push(note),
            Err(error) => {
                result.error = Some(error.context(format!("cannot {description}")));
                return;
            }
        }
    }
}

/// Prints the result to stdout, and then the remaining notes and the error to stderr.
fn print_result(result: &RemovalResult, is_dry_run: bool, output: OutputArgs) -> Result<()> {
    let mut json = json!({
        "changed": !result.changes.is_empty(),
        "changes": result.changes,
        "notes": result.notes,
    });
    if let Some(error) = &result.error {
        json["error"] = json!(format!("{error:#}"));
    }
    output.print_result(&with_schema_version(json), || format_result(result, is_dry_run))?;

    for note in &result.notes[result.printed_note_count..] {
        print_stderr(&format!("note: {note}"));
    }
    if let Some(error) = &result.error {
        print_stderr(&format!("error: {error:#}"));
    }
    Ok(())
}

fn format_result(result: &RemovalResult, is_dry_run: bool) -> String {
    if result.changes.is_empty() && result.error.is_some() {
        String::new()
    } else if result.changes.is_empty() {
        "No change: nothing is left to remove.\n".to_owned()
    } else if is_dry_run {
        format!("Would:\n{}", format_list(&result.changes))
    } else {
        format!("Made {}.\n", pluralise(result.changes.len(), "change"))
    }
}

/// Formats each item as an indented line.
fn format_list(items: &[String]) -> String {
    items.iter().map(|item| format!("  {item}\n")).collect()
}
