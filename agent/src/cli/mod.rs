//! The command line: parses the arguments, and runs the command.

/// The command `apply`.
pub mod apply;
/// The command `bootstrap`.
pub mod bootstrap;
/// Prints the changes that a command made or would make.
pub mod change_report;
/// The command `check`.
pub mod check;
/// Asks the user to confirm a plan.
pub mod confirm;
/// The command `converge`.
pub mod converge;
/// The command `diagnose`.
pub mod diagnose;
/// Parses durations such as `90s`.
pub mod duration;
/// The `etcd` commands.
pub mod etcd;
/// The command `explain`.
pub mod explain;
/// The commands `node remove` and `reset`.
pub mod leave;
/// Sends log messages to the journal or the terminal.
pub mod logging;
/// The command `renew-certificate`.
pub mod renew_certificate;
/// The command `rollback`.
pub mod rollback;
/// The command `run`, which is the systemd service.
pub mod run;
/// The command `support-bundle`.
pub mod support_bundle;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use joinwright_common::exit::Exit;
use joinwright_common::manual;
use joinwright_common::output::OutputArgs;

/// Installs a node's bundle, and checks that the host can join its cluster
#[derive(Parser)]
#[command(name = "joinwright-agent", version, after_help = Exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Set up this host and join it: install packages and the bundle, check, start etcd and run kubeadm. Run it on
    /// every node, in any order
    Bootstrap(bootstrap::Arguments),
    /// Bring a bundle into effect on a joined node: change settings, upgrade, and renew certificates. Run it on every
    /// node, in any order
    Converge(converge::Arguments),
    /// Find what would stop this host from joining, or from staying joined; changes nothing
    Check(check::Arguments),
    /// Install a bundle, and make the host agree with it
    Apply(apply::Arguments),
    /// Undo the last apply
    Rollback(rollback::Arguments),
    /// Run the checks continuously, and reply to the other nodes' agents; this is the systemd service
    Run(run::Arguments),
    /// Show etcd's status, take and restore snapshots, and repair its membership
    #[command(subcommand)]
    Etcd(etcd::Command),
    /// Take another node out of the cluster
    #[command(subcommand)]
    Node(leave::NodeCommand),
    /// Undo this host's join, and clean up what the join left behind
    Reset(leave::ResetArguments),
    /// On a pool's node, renew the agent's certificate if it is due; a timer runs this
    RenewCertificate(renew_certificate::Arguments),
    /// Say why a check exists, and how to fix a failure
    Explain(explain::Arguments),
    /// Read a log, explain its messages, and name the checks that confirm each cause
    Diagnose(diagnose::Arguments),
    /// Write the report, configs and logs, without secrets, to one .tar.gz to send to whoever helps
    SupportBundle(support_bundle::Arguments),
    #[command(flatten)]
    Manual(manual::CompletionsOrManPages),
}

/// Runs the command that the program's arguments name, and returns the exit code.
pub fn main() -> ExitCode {
    let exit_code = run_command(Cli::parse().command);
    crate::host::async_runtime::wait_for_tasks();
    exit_code
}

fn run_command(command: Command) -> ExitCode {
    match command {
        Command::Bootstrap(arguments) => arguments.output.finish(bootstrap::run(&arguments)),
        Command::Converge(arguments) => arguments.output.finish(converge::run(&arguments)),
        Command::Node(leave::NodeCommand::Remove(arguments)) => {
            arguments.confirmation.output.finish(leave::run_node_remove(&arguments))
        }
        Command::Reset(arguments) => arguments.confirmation.output.finish(leave::run_reset(&arguments)),
        Command::Check(arguments) => arguments.output.finish(check::run(&arguments)),
        Command::Apply(arguments) => arguments.output.finish(apply::run(&arguments)),
        Command::Rollback(arguments) => arguments.output.finish(rollback::run(&arguments)),
        Command::Run(arguments) => OutputArgs::default().finish(run::run(&arguments)),
        Command::RenewCertificate(arguments) => OutputArgs::default().finish(renew_certificate::run(&arguments)),
        Command::Etcd(command) => etcd::run(&command),
        Command::Manual(command) => OutputArgs::default().finish(command.run(Cli::command())),
        Command::Diagnose(arguments) => arguments.output.finish(diagnose::run(&arguments)),
        Command::SupportBundle(arguments) => arguments.output.finish(support_bundle::run(&arguments)),
        Command::Explain(arguments) => arguments.output.finish(explain::run(&arguments)),
    }
}
