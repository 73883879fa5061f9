//! Showing a plan, and asking.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use joinwright_common::exit::bad_input;
use joinwright_common::output::{Output, tell};

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: Output,
}

pub fn confirm(plan: &str, yes: bool) -> Result<()> {
    tell(plan);
    if yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        return Err(bad_input(
            "nothing was changed, because there is no terminal to ask at. Pass --yes",
        ));
    }
    tell("Go ahead? [y/N]");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        Ok(())
    } else {
        bail!("nothing was changed")
    }
}
