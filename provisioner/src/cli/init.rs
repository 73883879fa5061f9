//! `joinwright init`: writes a commented cluster file to start from.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use joinwright_common::durable;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, print_stdout, with_schema_version};
use joinwright_model::bundle::FileMode;
use serde_json::json;

use crate::config::Cluster;

const STARTER: &str = include_str!("../../../templates/starter.yaml");

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write the cluster file; `-` prints it
    #[arg(default_value = "cluster.yaml")]
    file: PathBuf,
    #[command(flatten)]
    pub output: OutputArgs,
}

pub fn run(Arguments { file, output }: &Arguments) -> Result<Exit> {
    if file.as_os_str() == "-" {
        print_stdout(STARTER)?;
        return Ok(Exit::Success);
    }
    let name = file.display().to_string();
    ensure!(
        file.symlink_metadata().is_err(),
        "{name} exists already, and is left as it is. Name another file."
    );
    let default_owner = None;
    durable::write(file, STARTER.as_bytes(), FileMode::PUBLIC, default_owner)?;

    let json = json!({"changed": true, "file": name});
    let text = format!("Wrote {name}. Put your nodes in it, then run `joinwright render {name}`.\n");
    output.print_result(&with_schema_version(json), || text)?;
    Ok(Exit::Success)
}

/// Whether the nodes still have the example addresses that `init` wrote.
pub fn has_example_addresses(cluster: &Cluster) -> bool {
    let (Some(starter), _problems) = Cluster::read(STARTER.as_bytes()) else {
        return false;
    };
    let example_addresses = starter.nodes.iter().map(|node| &node.identity.addresses);
    let addresses = cluster.nodes.iter().map(|node| &node.identity.addresses);
    addresses.eq(example_addresses)
}
