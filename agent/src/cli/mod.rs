//! The command line.

pub mod apply;
pub mod bootstrap;
pub mod check;
pub mod confirm;
pub mod diagnose;
pub mod duration;
pub mod etcd;
pub mod explain;
pub mod leave;
pub mod log;
pub mod rollback;
pub mod run;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use joinwright_common::exit::Exit;
use joinwright_common::manual;
use joinwright_common::output::Output;

/// Installs a node's bundle, and checks that the host can join its cluster
#[derive(Parser)]
#[command(name = "joinwright-agent", version, after_help = Exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Install packages, apply a bundle, check, start etcd and run kubeadm; on all nodes, in any order
    Bootstrap(bootstrap::Arguments),
    /// Find what would stop this host from joining, or from staying joined; changes nothing
    Check(check::Arguments),
    /// Install a bundle, and make the host agree with it
    Apply(apply::Arguments),
    /// Undo the last apply
    Rollback(rollback::Arguments),
    /// Keep checking, and answer the other nodes' agents; this is the systemd service
    Run(run::Arguments),
    /// Show, back up and mend etcd
    #[command(subcommand)]
    Etcd(etcd::Command),
    /// Take another node out of the cluster
    #[command(subcommand)]
    Node(leave::NodeCommand),
    /// Undo this host's join, and clear what it left
    Reset(leave::Reset),
    /// Say why a check exists, and how to mend a failure
    Explain(explain::Arguments),
    /// Read a log, and say what its messages mean and which check confirms that
    Diagnose(diagnose::Arguments),
    #[command(flatten)]
    Manual(manual::Command),
}

pub fn main() -> ExitCode {
    let code = dispatch(Cli::parse().command);
    crate::host::runtime::drain();
    code
}

fn dispatch(command: Command) -> ExitCode {
    match command {
        Command::Bootstrap(arguments) => arguments.output.finish(bootstrap::run(&arguments)),
        Command::Node(leave::NodeCommand::Remove(arguments)) => {
            arguments.consent.output.finish(leave::remove(&arguments))
        }
        Command::Reset(arguments) => arguments.consent.output.finish(leave::reset(&arguments)),
        Command::Check(arguments) => arguments.output.finish(check::run(&arguments)),
        Command::Apply(arguments) => arguments.output.finish(apply::run(&arguments)),
        Command::Rollback(arguments) => arguments.output.finish(rollback::run(&arguments)),
        Command::Run(arguments) => Output::default().finish(run::run(&arguments)),
        Command::Etcd(command) => etcd::run(&command),
        Command::Manual(command) => Output::default().finish(command.run(Cli::command())),
        Command::Diagnose(arguments) => arguments.output.finish(diagnose::run(&arguments)),
        Command::Explain(arguments) => arguments.output.finish(explain::run(&arguments)),
    }
}
