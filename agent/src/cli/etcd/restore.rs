//! `etcd restore`: after a lost quorum, replaces this host's etcd data with a snapshot.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use joinwright_common::exit::Exit;
use joinwright_common::output::{escape_control_characters, print_stderr, with_schema_version};
use joinwright_model::names::EtcdMode;
use serde_json::json;

use crate::cli::confirm::{ConfirmationFlags, confirm};
use crate::cli::duration::parse_duration;
use crate::cli::logging;
use crate::facts::expected::{EtcdConnectionArgs, ExpectedState};
use crate::host::{is_root, locks};
use crate::restore::other_members::require_lost_quorum;
use crate::restore::{self, Restore, RestoreTool, Snapshot, interrupted, plan};
use crate::state::bootstrap::InProgress;
use crate::state::restore::{RestoreStep, UnfinishedRestore};

#[derive(clap::Args)]
pub struct Arguments {
    /// The snapshot, or a member's own database, such as /var/lib/etcd/member/snap/db
    snapshot: PathBuf,
    /// Give up waiting for etcd and the API server after this long; running it again resumes
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "10m")]
    timeout: Duration,
    #[command(flatten)]
    pub confirmation: ConfirmationFlags,
    #[command(flatten)]
    connection: EtcdConnectionArgs,
}

/// What is shown before the restore starts.
struct Plan {
    /// The snapshot, what will be lost, and the other members.
    summary: Vec<String>,
    steps: Vec<String>,
    notes: Vec<String>,
    start: Start,
}

enum Start {
    Unpack(Box<Snapshot>, RestoreTool),
    Resume(UnfinishedRestore),
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    ensure!(is_root(), "only root can restore etcd. Run the command with sudo");
    let confirmation = &arguments.confirmation;
    let _lock = if confirmation.dry_run {
        None
    } else {
        Some(locks::lock_bootstrap()?)
    };
    let expected = arguments.connection.resolve_expected()?;
    require_installed_member(&expected)?;
    if !confirmation.dry_run
        && let Some(change) = interrupted::give_up_if_obsolete(&expected)?
    {
        print_stderr(&change);
    }
    let mut restore = Restore::of_installed_member(&expected)?;
    let plan = make_plan(arguments, &expected, &restore)?;

    if confirmation.dry_run {
        let json = json!({"changed": true, "changes": plan.steps, "summary": plan.summary, "notes": plan.notes});
        confirmation
            .output
            .print_result(&with_schema_version(json), || format_plan(&plan, "Would") + "\n")?;
        return Ok(Exit::ChangesFound);
    }
    confirm(&format_plan(&plan, "Will"), confirmation.yes)?;
    logging::log_to_journal();
    let error = execute(&mut restore, plan.start, &plan.notes, arguments.timeout).err();
    let error_text = error.as_ref().map(|error| format!("{error:#}"));
    let json = json!({
        "changed": !restore.changes.is_empty(),
        "changes": restore.changes,
        "summary": plan.summary,
        "notes": plan.notes,
        "error": error_text,
    });
    confirmation
        .output
        .print_result(&with_schema_version(json), || match error {
            Some(_) => String::new(),
            None => format!("etcd is restored on {}.{}\n", expected.name, format_notes(&plan.notes)),
        })?;
    if let Some(text) = error_text {
        log::error!("etcd restore: {text}");
        print_stderr(&format!("error: {}", escape_control_characters(&text)));
    }
    Ok(error.as_ref().map_or(Exit::Success, Exit::from_error))
}

fn require_installed_member(expected: &ExpectedState) -> Result<()> {
    let plan = expected.plan_from_bundle().context(
        "this host has no bundle, and a restore needs one to know the other members. Adopt the cluster with \
         `joinwright import`, or follow https://etcd.io/docs/latest/op-guide/recovery/",
    )?;
    if expected.etcd.mode == EtcdMode::External {
        bail!("this host's etcd is external, so joinwright does not restore it. Ask whoever runs that etcd");
    }
    if expected.etcd.data_dir.is_none() {
        bail!("this host runs no etcd member. Run the command on a host that does");
    }
    if expected.is_control_plane() && (!expected.has_joined() || InProgress::read(plan)?.kubeadm.is_some()) {
        bail!("this host has not joined. To restore on it, run `joinwright-agent bootstrap BUNDLE --restore SNAPSHOT`");
    }
    Ok(())
}

fn make_plan(arguments: &Arguments, expected: &ExpectedState, restore: &Restore) -> Result<Plan> {
    if let Some(record) = interrupted::find_resumable(&arguments.snapshot)? {
        interrupted::require_safe_to_resume(expected, &record)?;
        return Ok(Plan {
            summary: vec![format!("The restore of {} was interrupted.", record.snapshot.display())],
            steps: restore.describe_steps(record.step),
            notes: record.notes.clone(),
            start: Start::Resume(record),
        });
    }

    // The quorum comes last, so that a dry run on a healthy cluster tests everything else.
    let snapshot = Snapshot::verify(&arguments.snapshot, expected.require_plan()?)?;
    restore::require_free_space(&snapshot, &restore.dirs).context("nothing was changed")?;
    let mut tool_notes = Vec::new();
    let tool = restore.find_tool(&mut tool_notes).context("nothing was changed")?;
    let others = require_lost_quorum(expected, Some(&snapshot))
        .with_context(|| format!("the snapshot is intact and {tool} could restore it, but nothing was changed"))?;
    Ok(Plan {
        summary: plan::describe(&snapshot, &restore.dirs, &others),
        steps: restore.describe_steps(RestoreStep::Unpacking),
        notes: [plan::list_notes(&snapshot, expected, &others), tool_notes].concat(),
        start: Start::Unpack(Box::new(snapshot), tool),
    })
}

fn execute(restore: &mut Restore, start: Start, notes: &[String], timeout: Duration) -> Result<()> {
    let mut record = match start {
        Start::Unpack(snapshot, tool) => restore.begin(&snapshot, &tool, notes.to_vec())?,
        Start::Resume(record) => record,
    };
    restore.replace_data(&mut record)?;
    let deadline = Instant::now() + timeout;
    restore.start_etcd(&record, deadline)?;
    restore.start_control_plane(deadline)?;
    UnfinishedRestore::delete()
}

fn format_plan(plan: &Plan, verb: &str) -> String {
    let steps: String = plan.steps.iter().map(|step| format!("\n  {step}")).collect();
    let text = format!(
        "{}\n{verb}:{steps}{}",
        plan.summary.join("\n"),
        format_notes(&plan.notes)
    );
    escape_control_characters(&text)
}

fn format_notes(notes: &[String]) -> String {
    notes.iter().map(|note| format!("\nnote: {note}")).collect()
}
