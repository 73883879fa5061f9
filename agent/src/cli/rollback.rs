use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::Output;

use super::apply::report;
use crate::apply;
use crate::apply::Options;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show what would change, with secrets hidden, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also take from a joined node what it needs, and overwrite later edits
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub output: Output,
}

pub fn run(&Arguments { dry_run, force, output }: &Arguments) -> Result<Exit> {
    let options = Options {
        dry_run,
        force,
        ..Options::default()
    };
    super::log::to_journal();
    report(&apply::rollback(options)?, options, output, "there is nothing to undo")
}
