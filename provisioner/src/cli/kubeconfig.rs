//! `joinwright kubeconfig`: prints an admin kubeconfig with a newly issued client certificate.

use std::time::Duration;

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{print_stderr, print_stdout};

use crate::admin_access;
use crate::state::project::ProjectArguments;
use crate::state::secrets::Ca;
use crate::yaml::write;

const MIN_TTL: Duration = Duration::from_secs(60);
const MAX_TTL: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    /// How long the kubeconfig is valid, such as 30m or 7d. Kubernetes cannot revoke it
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_ttl)]
    ttl: Duration,
}

fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(ttl) if (MIN_TTL..=MAX_TTL).contains(&ttl) => Ok(ttl),
        _ => Err("write a duration from 1m to 100y, such as 8h"),
    }
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let project = arguments.project.open()?;
    let secrets = project.open_existing_secrets()?;
    let kubeconfig = admin_access::kubeconfig(&project.cluster, secrets.authority(Ca::Cluster)?, arguments.ttl)?;
    print_stdout(&write::format_document(&serde_yaml::to_value(kubeconfig)?))?;
    if let Some(note) = admin_access::note_if_outside(&project.cluster) {
        print_stderr(&format!("note: {note}"));
    }
    Ok(Exit::Success)
}
