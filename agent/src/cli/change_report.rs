//! Prints the changes that `apply` or `rollback` made, or would make in a dry run. `bootstrap --dry-run` uses it too.

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, print_stderr, with_schema_version};
use joinwright_model::pluralise;
use serde::Serialize;

use crate::apply::change_set::ChangeSet;

/// The command's result, as it is printed with `-o json`.
#[derive(Serialize)]
struct ChangeReport<'a> {
    changed: bool,
    changes: &'a [String],
    /// Remarks for the user, such as what is left to do by hand.
    notes: &'a [String],
    /// Only a dry run has a diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
}

impl ChangeReport<'_> {
    fn to_text(&self, no_change_reason: &str) -> String {
        if !self.changed {
            return format!("No change: {no_change_reason}.\n");
        }

        let change_count = pluralise(self.changes.len(), "change");
        let change_lines: String = self.changes.iter().map(|change| format!("  {change}\n")).collect();
        match &self.diff {
            Some(diff) => format!("{diff}Would make {change_count}:\n{change_lines}"),
            None => format!("Made {change_count}:\n{change_lines}"),
        }
    }
}

/// Prints the result of `apply` or `rollback`, and returns the exit code.
pub fn print_change_set(
    change_set: &ChangeSet,
    is_dry_run: bool,
    output: OutputArgs,
    no_change_reason: &str,
) -> Result<Exit> {
    let changes: Vec<_> = change_set.changes.iter().map(ToString::to_string).collect();
    let dry_run_diff = if is_dry_run { Some(change_set.diff()) } else { None };
    print_changes(&changes, &change_set.notes, dry_run_diff, output, no_change_reason)
}

/// Prints the changes to stdout and the notes to stderr, and returns the exit code.
///
/// `dry_run_diff` is `None` if the changes have been made. `no_change_reason` is printed if there are no changes.
pub fn print_changes(
    changes: &[String],
    notes: &[String],
    dry_run_diff: Option<String>,
    output: OutputArgs,
    no_change_reason: &str,
) -> Result<Exit> {
    let is_dry_run = dry_run_diff.is_some();
    let report = ChangeReport {
        changed: !changes.is_empty(),
        changes,
        notes,
        diff: dry_run_diff,
    };
    output.print_result(&with_schema_version(&report), || report.to_text(no_change_reason))?;
    for note in notes {
        print_stderr(&format!("note: {note}"));
    }

    if is_dry_run && report.changed {
        Ok(Exit::ChangesFound)
    } else {
        Ok(Exit::Success)
    }
}
