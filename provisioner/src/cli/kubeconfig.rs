use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::exit::Exit;
use joinwright_common::output::print;
use rcgen::KeyPair;
use serde_json::json;

use crate::state::project::Location;
use crate::state::secrets::{Ca, Subject};
use crate::yaml::write;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    location: Location,
    /// How long it works, such as 30m or 7d. Kubernetes cannot revoke it
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = ttl)]
    ttl: Duration,
}

fn ttl(text: &str) -> Result<Duration, &'static str> {
    let possible = Duration::from_secs(60)..=Duration::from_secs(100 * 366 * 24 * 3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|ttl| possible.contains(ttl))
        .ok_or("write a time from 1m to 100y, such as 8h")
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let project = arguments.location.open()?;
    let secrets = project.existing_secrets()?;
    let ca = secrets.authority(Ca::Cluster)?;
    // Unlike system:masters, this group has its rights through RBAC, where they can be taken away.
    let organization = Some("kubeadm:cluster-admins");
    let admin = Subject {
        common_name: "joinwright-admin".to_owned(),
        organization,
        alt_names: Default::default(),
        serves: false,
    };
    let client = ca.issue(&admin, &KeyPair::generate()?, arguments.ttl)?;
    let name = &project.cluster.name;
    let user = format!("{name}-admin");
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "clusters": [{"name": name, "cluster": {
            "server": format!("https://{}", project.cluster.endpoint),
            "certificate-authority-data": BASE64_STANDARD.encode(&ca.files.public),
        }}],
        "users": [{"name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(&client.public),
            "client-key-data": BASE64_STANDARD.encode(&client.private),
        }}],
    });
    print(&write::document(&serde_yaml::to_value(config)?)).map(|()| Exit::Fine)
}
