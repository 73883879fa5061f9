//! Parses the command line, and runs the command. Most commands have a module of the same name.

mod import;
mod init;
mod kubeconfig;
/// The `--node` flag, which several commands share.
mod node_filter;
mod render;
mod secrets;
mod status;
mod validate;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use joinwright_common::exit::Exit;
use joinwright_common::manual;
use joinwright_common::output::{OutputArgs, print_stdout};

use crate::config;

/// Renders every node of a kubeadm cluster from one file
#[derive(Parser)]
#[command(name = "joinwright", version, after_help = Exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented starter cluster file
    Init(init::Arguments),
    /// Draft a cluster file from existing inventories, configs and hosts' files, and report problems in them
    Import(import::Arguments),
    /// Report every error in a cluster file; writes nothing
    Validate(validate::Arguments),
    /// Write each node's bundle and user-data, and an Ansible inventory
    Render(render::Arguments),
    /// Show when certificates expire, or renew them
    #[command(subcommand)]
    Secrets(secrets::Command),
    /// Print an admin kubeconfig
    Kubeconfig(kubeconfig::Arguments),
    /// Ask every node's agent for its latest report, or for a fresh one
    Status(status::Arguments),
    /// Prove with short-lived pods that the cluster works
    Verify(verify::Arguments),
    /// Print the JSON Schema of the cluster file
    Schema,
    #[command(flatten)]
    Manual(manual::CompletionsOrManPages),
}

/// Runs the command, prints its error if it fails, and returns its exit code.
pub fn main() -> ExitCode {
    // For the commands that have no `--output` flag.
    let text_output = OutputArgs::default();
    match Cli::parse().command {
        Command::Init(arguments) => arguments.output.finish(init::run(&arguments)),
        Command::Import(arguments) => arguments.output.finish(import::run(&arguments)),
        Command::Validate(arguments) => arguments.output.finish(validate::run(&arguments)),
        Command::Render(arguments) => arguments.output.finish(render::run(&arguments)),
        Command::Secrets(secrets::Command::Status(arguments)) => arguments.output.finish(secrets::status(&arguments)),
        Command::Secrets(secrets::Command::Renew(arguments)) => arguments.output.finish(secrets::renew(&arguments)),
        Command::Kubeconfig(arguments) => text_output.finish(kubeconfig::run(&arguments)),
        Command::Status(arguments) => arguments.output.finish(status::run(&arguments)),
        Command::Verify(arguments) => arguments.output.finish(verify::run(&arguments)),
        Command::Manual(command) => text_output.finish(command.run(Cli::command())),
        Command::Schema => text_output.finish(print_schema()),
    }
}

fn print_schema() -> Result<Exit> {
    print_stdout(&format!("{:#}\n", config::schema()))?;
    Ok(Exit::Success)
}
