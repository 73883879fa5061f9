//! The command `rollback`, which undoes the last `apply` that changed something.

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::OutputArgs;

use super::change_report::print_change_set;
use crate::apply::{self, ApplyOptions};

#[derive(clap::Args)]
pub struct Arguments {
    /// Show what would change, with secrets hidden, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Roll back even if that removes something that a joined node needs, or overwrites later edits
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// Rolls back, and prints the changes.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let options = ApplyOptions {
        dry_run: arguments.dry_run,
        force: arguments.force,
        ..ApplyOptions::default()
    };
    super::logging::log_to_journal();

    let change_set = apply::rollback(options)?;
    let no_change_reason = "there is nothing to undo";
    print_change_set(&change_set, arguments.dry_run, arguments.output, no_change_reason)
}
