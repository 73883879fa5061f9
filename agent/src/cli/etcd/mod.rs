//! `etcd` and its commands.

mod join;
mod remove;
mod snapshot;
mod status;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the members, and what is wrong; changes nothing
    Status(status::Arguments),
    /// Save a verified snapshot, and keep the newest ones
    Snapshot(snapshot::Arguments),
    /// Remove members that are provably gone, and learners that never started
    Repair(remove::Arguments),
    /// Remove one member on purpose
    Remove(remove::Named),
    /// Bring this host's member under systemd into the running cluster
    Join(join::Arguments),
}

pub fn run(command: &Command) -> ExitCode {
    match command {
        Command::Status(arguments) => arguments.output.finish(status::run(arguments)),
        Command::Snapshot(arguments) => arguments.output.finish(snapshot::run(arguments)),
        Command::Repair(arguments) => arguments.consent.output.finish(remove::repair(arguments)),
        Command::Remove(named) => named.arguments.consent.output.finish(remove::remove(named)),
        Command::Join(arguments) => arguments.output.finish(join::run(arguments)),
    }
}
