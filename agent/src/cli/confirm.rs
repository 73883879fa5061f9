//! Shows the plan of a disruptive command, and asks the user to confirm it.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, bail};
use joinwright_common::exit::bad_input;
use joinwright_common::output::{OutputArgs, print_stderr};

/// The flags of a command that asks before it changes anything.
#[derive(clap::Args)]
pub struct ConfirmationFlags {
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// Prints `plan` to stderr, and fails unless the user confirms it. With `assume_yes`, it does not ask.
pub fn confirm(plan: &str, assume_yes: bool) -> Result<()> {
    print_stderr(plan);
    if assume_yes {
        return Ok(());
    }
    if !stdin().is_terminal() {
        return Err(bad_input(
            "nothing was changed, because there is no terminal on which to ask for confirmation. Pass --yes",
        ));
    }

    print_stderr("Go ahead? [y/N]");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => bail!("nothing was changed"),
    }
}
