//! The command `apply`, which installs a bundle and makes the host agree with it.

use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::OutputArgs;

use super::change_report::print_change_set;
use crate::apply::{self, ApplyOptions};
use crate::pool;

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's bundle, such as out/nodes/NAME or out/archives/NAME.tar.gz
    bundle: PathBuf,
    /// Show what would change, with secrets hidden, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Allow changes that are otherwise refused, such as renaming a joined node, replacing its CAs, or going back to an
    /// older bundle
    #[arg(long)]
    force: bool,
    /// Restart containerd on a joined node, if its settings change
    #[arg(long)]
    restart_runtime: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// Applies the bundle, and prints the changes.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let options = ApplyOptions {
        dry_run: arguments.dry_run,
        force: arguments.force,
        restart_runtime: arguments.restart_runtime,
        ..ApplyOptions::default()
    };
    super::logging::log_to_journal();

    let change_set = apply::apply(pool::open_bundle(&arguments.bundle)?, options)?;
    let no_change_reason = "the host agrees with the bundle";
    print_change_set(&change_set, arguments.dry_run, arguments.output, no_change_reason)
}
