use std::time::Duration;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, versioned};
use serde_json::json;

use crate::cli::duration::duration;
use crate::cli::log;
use crate::etcd::membership::join::Join;
use crate::facts::expected::Access;
use crate::host::turn;

#[derive(clap::Args)]
pub struct Arguments {
    /// First remove this host's earlier member, if its data is provably gone
    #[arg(long)]
    repair: bool,
    /// Give up waiting after this long; running it again resumes
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    timeout: Duration,
    /// Show the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    access: Access,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    log::to_journal();
    let _turn = turn::take(arguments.dry_run)?;
    let cluster = arguments.access.expected()?.etcd_cluster()?;
    let mut join = Join::new(&cluster, arguments.repair)?;
    let (member, changes) = match arguments.dry_run {
        true => (None, join.preview()?),
        false => (Some(join.run(arguments.timeout)?), std::mem::take(&mut join.changes)),
    };
    let changed = !changes.is_empty();
    let text = || match member {
        _ if !changed => "No change: this host is a member.\n".to_owned(),
        Some(id) => format!("This host is the voting member {id}.\n"),
        None => format!(
            "Would:\n{}",
            changes.iter().map(|step| format!("  {step}\n")).collect::<String>()
        ),
    };
    arguments.output.result(
        &versioned(json!({"changed": changed, "changes": changes, "member": member})),
        text,
    )?;
    Ok(if arguments.dry_run && changed {
        Exit::Changes
    } else {
        Exit::Fine
    })
}
