use std::path::PathBuf;

use anyhow::{Result, ensure};
use joinwright_common::durable;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, print, versioned};
use joinwright_model::bundle::Mode;
use serde_json::json;

use crate::config::Cluster;

const STARTER: &str = include_str!("../../../templates/starter.yaml");

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it; `-` prints it
    #[arg(default_value = "cluster.yaml")]
    file: PathBuf,
    #[command(flatten)]
    pub output: Output,
}

pub fn has_the_starters_addresses(cluster: &Cluster) -> bool {
    let addresses = |cluster: &Cluster| {
        cluster
            .nodes
            .iter()
            .map(|node| node.peer.addresses.clone())
            .collect::<Vec<_>>()
    };
    Cluster::read(STARTER.as_bytes())
        .0
        .is_some_and(|starter| addresses(&starter) == addresses(cluster))
}

pub fn run(Arguments { file, output }: &Arguments) -> Result<Exit> {
    if file.as_os_str() == "-" {
        return print(STARTER).map(|()| Exit::Fine);
    }
    let name = file.display().to_string();
    ensure!(
        file.symlink_metadata().is_err(),
        "{name} exists already, and is left as it is. Name another file."
    );
    durable::write(file, STARTER.as_bytes(), Mode::PUBLIC, None)?;
    let text = || format!("Wrote {name}. Put your nodes in it, then run `joinwright render {name}`.\n");
    output
        .result(&versioned(json!({"changed": true, "file": name})), text)
        .map(|()| Exit::Fine)
}
