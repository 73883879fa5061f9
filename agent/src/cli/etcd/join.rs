//! `etcd join`: joins this host's etcd member, which runs under systemd, to the running cluster.

use std::time::Duration;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, versioned};
use serde_json::json;

use crate::cli::duration::duration;
use crate::cli::log;
use crate::etcd::Id;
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
    let _host_lock = turn::take(arguments.dry_run)?;
    let cluster = arguments.access.expected()?.etcd_cluster()?;
    let mut join = Join::new(&cluster, arguments.repair)?;

    if arguments.dry_run {
        let changes = join.dry_run()?;
        print_result(&arguments.output, None, &changes)?;
        return Ok(if changes.is_empty() { Exit::Fine } else { Exit::Changes });
    }

    let member_id = join.run(arguments.timeout)?;
    print_result(&arguments.output, Some(member_id), &join.changes)?;
    Ok(Exit::Fine)
}

/// Prints the result as text or JSON. In a dry run, `member_id` is `None` and `changes` are those that would be made.
fn print_result(output: &Output, member_id: Option<Id>, changes: &[String]) -> Result<()> {
    let json = json!({"changed": !changes.is_empty(), "changes": changes, "member": member_id});
    output.result(&versioned(json), || format_text(member_id, changes))
}

fn format_text(member_id: Option<Id>, changes: &[String]) -> String {
    if changes.is_empty() {
        return "No change: this host is a member.\n".to_owned();
    }
    if let Some(id) = member_id {
        return format!("This host is the voting member {id}.\n");
    }
    let lines: String = changes.iter().map(|change| format!("  {change}\n")).collect();
    format!("Would:\n{lines}")
}
