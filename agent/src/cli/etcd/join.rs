//! `etcd join`: joins this host's etcd member, which runs under systemd, to the running cluster.

use std::time::Duration;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, with_schema_version};
use serde_json::json;

use crate::cli::duration::parse_duration;
use crate::cli::logging;
use crate::etcd::Id;
use crate::etcd::membership::join_executor::MemberJoin;
use crate::facts::expected::EtcdConnectionArgs;
use crate::host::locks;

#[derive(clap::Args)]
pub struct Arguments {
    /// First remove this host's earlier member, if its data is provably gone
    #[arg(long)]
    repair: bool,
    /// Give up waiting after this long; running it again resumes
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5m")]
    timeout: Duration,
    /// Show the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    connection: EtcdConnectionArgs,
}

/// Joins the member, or only lists the steps in a dry run, and prints the result.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    logging::log_to_journal();
    let _host_lock = locks::lock_host(arguments.dry_run)?;
    let cluster = arguments.connection.resolve_expected()?.etcd_cluster()?;
    let mut join = MemberJoin::new(&cluster, arguments.repair)?;

    if arguments.dry_run {
        let changes = join.dry_run()?;
        print_result(&arguments.output, None, &changes)?;
        return Ok(if changes.is_empty() {
            Exit::Success
        } else {
            Exit::ChangesFound
        });
    }

    let member_id = join.run(arguments.timeout)?;
    print_result(&arguments.output, Some(member_id), &join.changes)?;
    Ok(Exit::Success)
}

/// Prints the result as text or JSON. In a dry run, `member_id` is `None` and `changes` are those that would be made.
fn print_result(output: &OutputArgs, member_id: Option<Id>, changes: &[String]) -> Result<()> {
    let json = json!({"changed": !changes.is_empty(), "changes": changes, "member": member_id});
    output.print_result(&with_schema_version(json), || format_text(member_id, changes))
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
