use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, tell, versioned};
use joinwright_model::count;
use serde::Serialize;

use crate::apply;
use crate::apply::{Options, Work};
use crate::bundle::Bundle;

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's bundle, such as out/nodes/NAME or out/archives/NAME.tar.gz
    bundle: PathBuf,
    /// Show what would change, with secrets hidden, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also rename a joined node, replace its CAs, or go back to an older bundle
    #[arg(long)]
    force: bool,
    /// Restart containerd on a joined node, if its settings change
    #[arg(long)]
    restart_runtime: bool,
    #[command(flatten)]
    pub output: Output,
}

pub fn run(
    &Arguments {
        ref bundle,
        dry_run,
        force,
        restart_runtime,
        output,
    }: &Arguments,
) -> Result<Exit> {
    let options = Options {
        dry_run,
        force,
        restart_runtime,
        is_part_of_bootstrap: false,
    };
    super::log::to_journal();
    report(
        &apply::apply(Bundle::open(bundle)?, options)?,
        options,
        output,
        "the host agrees with the bundle",
    )
}

pub(super) fn report(work: &Work, options: Options, output: Output, why_nothing: &str) -> Result<Exit> {
    let changes: Vec<_> = work.changes.iter().map(ToString::to_string).collect();
    list(
        &changes,
        &work.notes,
        options.dry_run.then(|| work.diff()),
        output,
        why_nothing,
    )
}

/// With a diff, the changes have not been made.
pub(super) fn list(
    changes: &[String],
    notes: &[String],
    diff: Option<String>,
    output: Output,
    why_nothing: &str,
) -> Result<Exit> {
    #[derive(Serialize)]
    struct Outcome<'a> {
        changed: bool,
        changes: &'a [String],
        notes: &'a [String],
        #[serde(skip_serializing_if = "Option::is_none")]
        diff: Option<String>,
    }
    let outcome = Outcome {
        changed: !changes.is_empty(),
        changes,
        notes,
        diff,
    };
    let text = || {
        let list: String = outcome.changes.iter().map(|change| format!("  {change}\n")).collect();
        match (&outcome.diff, count(outcome.changes.len(), "change")) {
            _ if !outcome.changed => format!("No change: {why_nothing}.\n"),
            (Some(diff), changes) => format!("{diff}Would make {changes}:\n{list}"),
            (None, changes) => format!("Made {changes}:\n{list}"),
        }
    };
    output.result(&versioned(&outcome), text)?;
    notes.iter().for_each(|note| tell(&format!("note: {note}")));
    Ok(if outcome.diff.is_some() && outcome.changed {
        Exit::Changes
    } else {
        Exit::Fine
    })
}
