//! The command line.

mod import;
mod init;
mod kubeconfig;
mod node_filter;
mod render;
mod secrets;
mod status;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use joinwright_common::exit::Exit;
use joinwright_common::manual;
use joinwright_common::output::{Output, print};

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
    /// Print a cluster file made from inventories, configs and hosts' files, and audit those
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
    /// Print the JSON Schema of the cluster file
    Schema,
    #[command(flatten)]
    Manual(manual::Command),
}

pub fn main() -> ExitCode {
    let plain = Output::default();
    match Cli::parse().command {
        Command::Init(arguments) => arguments.output.finish(init::run(&arguments)),
        Command::Import(arguments) => arguments.output.finish(import::run(&arguments)),
        Command::Validate(arguments) => arguments.output.finish(validate::run(&arguments)),
        Command::Render(arguments) => arguments.output.finish(render::run(&arguments)),
        Command::Secrets(secrets::Command::Status(arguments)) => arguments.output.finish(secrets::status(&arguments)),
        Command::Secrets(secrets::Command::Renew(arguments)) => arguments.output.finish(secrets::renew(&arguments)),
        Command::Kubeconfig(arguments) => plain.finish(kubeconfig::run(&arguments)),
        Command::Status(arguments) => arguments.output.finish(status::run(&arguments)),
        Command::Manual(command) => Output::default().finish(command.run(Cli::command())),
        Command::Schema => plain.finish(print(&format!("{:#}\n", config::schema())).map(|()| Exit::Fine)),
    }
}
