//! The subcommands of `joinwright-agent etcd`.

/// `etcd join`.
mod join;
/// What `etcd repair` and `etcd remove` share: showing the plan, asking, removing and reporting.
mod removal_plan;
/// `etcd remove`.
mod remove;
/// `etcd repair`.
mod repair;
/// `etcd restore`.
mod restore;
/// `etcd snapshot`.
mod snapshot;
/// `etcd status`.
mod status;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the members, and what is wrong; changes nothing
    Status(status::Arguments),
    /// Save a verified snapshot, and keep the newest ones
    Snapshot(snapshot::Arguments),
    /// After a lost quorum, replace this member's data with a snapshot
    Restore(restore::Arguments),
    /// Remove members that are provably gone, and learners that never started
    Repair(removal_plan::RemovalOptions),
    /// Remove the named member, even if it is running
    Remove(remove::Arguments),
    /// Join this host's etcd.service to the running etcd cluster
    Join(join::Arguments),
}

/// Runs a subcommand, prints its error if it fails, and returns the exit code.
pub fn run(command: &Command) -> ExitCode {
    match command {
        Command::Status(arguments) => arguments.output.finish(status::run(arguments)),
        Command::Snapshot(arguments) => arguments.output.finish(snapshot::run(arguments)),
        Command::Restore(arguments) => arguments.confirmation.output.finish(restore::run(arguments)),
        Command::Repair(options) => options.confirmation.output.finish(repair::run(options)),
        Command::Remove(arguments) => arguments.options.confirmation.output.finish(remove::run(arguments)),
        Command::Join(arguments) => arguments.output.finish(join::run(arguments)),
    }
}
