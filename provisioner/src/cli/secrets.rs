use anyhow::Result;
use joinwright_common::durable::Batch;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, table, tell, versioned};
use joinwright_common::x509::{Certificate, Lifetime, date};
use joinwright_model::count;
use joinwright_model::names::NodeName;
use serde::Serialize;
use serde_json::json;
use time::OffsetDateTime;

use super::node_filter::Chosen;
use crate::state::project::{Location, Project};
use crate::state::secrets::Secrets;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each certificate and when it expires; exits with 1 if one has
    Status(Arguments),
    /// Issue the nodes' certificates again; the CAs stay
    Renew(Arguments),
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    nodes: Chosen,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'static str,
    /// `None` for a CA.
    node: Option<&'a NodeName>,
    not_after: String,
    days_left: i64,
    status: Lifetime,
}

fn rows(secrets: &Secrets) -> Vec<Row<'_>> {
    let now = OffsetDateTime::now_utc();
    let row = |name, node, certificate: &Certificate| Row {
        name,
        node,
        not_after: date(certificate.not_after),
        days_left: (certificate.not_after - now).whole_days(),
        status: certificate.lifetime_at(now),
    };
    let authorities = secrets
        .authorities
        .iter()
        .map(|(ca, authority)| row(ca.file(), None, &authority.certificate));
    let leaves = secrets
        .leaves
        .iter()
        .map(|((node, purpose), leaf)| row(purpose.name(), Some(node), &leaf.certificate));
    authorities.chain(leaves).collect()
}

pub fn expiry_note(secrets: &Secrets) -> Option<String> {
    let ending = rows(secrets)
        .iter()
        .filter(|row| matches!(row.status, Lifetime::Expiring | Lifetime::Expired))
        .count();
    let advice = "See `joinwright secrets status`, and run `joinwright secrets renew`.";
    (ending > 0).then(|| {
        format!(
            "Expired, or about to expire: {}. {advice}",
            count(ending, "certificate")
        )
    })
}

impl Arguments {
    fn open(&self) -> Result<(Project, Secrets)> {
        let project = self.location.open()?;
        self.nodes.check(&project.cluster)?;
        let mut secrets = project.existing_secrets()?;
        if let Some(lock) = &project.lock {
            secrets.load_leaves(&project.cluster, lock)?;
        }
        Ok((project, secrets))
    }
}

pub fn status(arguments: &Arguments) -> Result<Exit> {
    let (_project, secrets) = arguments.open()?;
    let mut rows = rows(&secrets);
    rows.retain(|row| row.node.is_none_or(|node| arguments.nodes.has(node)));
    let text = || {
        let cells = rows.iter().map(|row| {
            let node = row.node.map_or("-".to_owned(), NodeName::to_string);
            [
                row.name.to_owned(),
                node,
                row.not_after.clone(),
                row.days_left.to_string(),
                row.status.as_str().to_owned(),
            ]
        });
        let heading = ["CERTIFICATE", "NODE", "EXPIRES", "DAYS LEFT", "STATUS"].map(String::from);
        table(&[heading].into_iter().chain(cells).collect::<Vec<_>>())
    };
    arguments
        .output
        .result(&versioned(json!({"certificates": rows})), text)?;
    Ok(if rows.iter().any(|row| row.status == Lifetime::Expired) {
        Exit::Failed
    } else {
        Exit::Fine
    })
}

pub fn renew(arguments: &Arguments) -> Result<Exit> {
    let (project, mut secrets) = arguments.open()?;
    secrets.renew_leaves(&project.cluster, |peer| arguments.nodes.has(&peer.name))?;
    let mut batch = Batch::default();
    secrets.store.stage(&mut batch)?;
    batch.commit()?;
    let (authorities, mut renewed): (Vec<_>, Vec<_>) = rows(&secrets).into_iter().partition(|row| row.node.is_none());
    renewed.retain(|row| row.node.is_some_and(|node| arguments.nodes.has(node)));
    for ca in authorities
        .iter()
        .filter(|ca| renewed.iter().any(|row| row.not_after == ca.not_after))
    {
        tell(&format!(
            "note: {} expires at {}, and so do its certificates.",
            ca.name, ca.not_after
        ));
    }
    let text = || {
        format!(
            "Renewed {}. Run `joinwright render`, then deliver the bundles.\n",
            count(renewed.len(), "certificate")
        )
    };
    arguments.output.result(
        &versioned(json!({"changed": !renewed.is_empty(), "certificates": renewed})),
        text,
    )?;
    Ok(Exit::Fine)
}
