//! `node remove` and `reset`.

use std::time::Duration;

use anyhow::{Result, bail};
use joinwright_common::exit::Exit;
use joinwright_common::output::{tell, versioned};
use joinwright_model::count;
use joinwright_model::names::NodeName;
use serde_json::json;

use super::confirm::{Consent, confirm};
use crate::cli::duration::duration;
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::host::progress::record;
use crate::host::turn;
use crate::reset;
use crate::reset::Departure;

#[derive(clap::Subcommand)]
pub enum NodeCommand {
    /// From a control plane: drain another node, and remove its etcd member and its Node
    Remove(Remove),
}

#[derive(clap::Args)]
pub struct Remove {
    /// The node; its host may be dead
    name: NodeName,
    /// Give up the drain after this long
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    timeout: Duration,
    /// Do not evict its pods first, whatever their disruption budgets say
    #[arg(long)]
    no_drain: bool,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(clap::Args)]
pub struct Reset {
    /// Clear this host alone, and leave its Node and its etcd member in the cluster
    #[arg(long)]
    local: bool,
    /// Refuse unless this host is that node
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    #[command(flatten)]
    pub consent: Consent,
}

fn carry_out(Departure { steps, mut notes }: Departure, consent: &Consent) -> Result<Exit> {
    let list = |lines: &[String]| lines.iter().map(|line| format!("  {line}\n")).collect::<String>();
    let (mut changes, mut error) = (steps.iter().map(|step| step.words.clone()).collect::<Vec<_>>(), None);
    let mut told = 0;
    if !steps.is_empty() && !consent.dry_run {
        confirm(
            &format!("Will:\n{}{}", list(&std::mem::take(&mut changes)), notes.join("\n")),
            consent.yes,
        )?;
        super::log::to_journal();
        told = notes.len();
        for step in steps {
            match (step.perform)() {
                Ok(Some(why_not)) => notes.push(why_not),
                Ok(None) => {
                    record(&format!("done: {}", step.words));
                    changes.push(step.words);
                }
                Err(cause) => {
                    error = Some(cause.context(format!("cannot {}", step.words)));
                    break;
                }
            }
        }
    }
    let mut outcome = json!({"changed": !changes.is_empty(), "changes": changes, "notes": notes});
    if let Some(error) = &error {
        outcome["error"] = json!(format!("{error:#}"));
    }
    consent
        .output
        .result(&versioned(outcome), || match changes.is_empty() {
            true if error.is_some() => String::new(),
            true => "No change: nothing is left to remove.\n".to_owned(),
            false if consent.dry_run => format!("Would:\n{}", list(&changes)),
            false => format!("Made {}.\n", count(changes.len(), "change")),
        })?;
    notes[told..].iter().for_each(|note| tell(&format!("note: {note}")));
    error.iter().for_each(|error| tell(&format!("error: {error:#}")));
    Ok(error.as_ref().map_or(
        if consent.dry_run && !changes.is_empty() {
            Exit::Changes
        } else {
            Exit::Fine
        },
        Exit::of,
    ))
}

pub fn remove(arguments: &Remove) -> Result<Exit> {
    let drain_within = (!arguments.no_drain).then_some(arguments.timeout);
    carry_out(
        reset::other_node::plan(&Facts::new(Expected::of_this_host()?), &arguments.name, drain_within)?,
        &arguments.consent,
    )
}

pub fn reset(Reset { local, node, consent }: &Reset) -> Result<Exit> {
    let _turns = (
        (!consent.dry_run).then(turn::take_long).transpose()?,
        turn::take(consent.dry_run)?,
    );
    let expected = Expected::of_this_host()?;
    if let Some(node) = node.as_ref().filter(|node| node.as_str() != expected.name) {
        bail!(
            "nothing was changed, because this host is {}, not {node}",
            expected.name
        );
    }
    carry_out(reset::this_node::plan(expected, *local)?, consent)
}
