//! `joinwright secrets`: shows when the certificates expire, and renews the nodes' certificates.

use anyhow::Result;
use joinwright_common::durable::Batch;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, format_table, print_stderr, with_schema_version};
use joinwright_common::x509::{Certificate, ValidityStatus, format_timestamp};
use joinwright_model::names::NodeName;
use joinwright_model::pluralise;
use serde::Serialize;
use serde_json::json;
use time::OffsetDateTime;

use super::node_filter::NodeFilter;
use crate::state::project::{Project, ProjectArguments};
use crate::state::secrets::Secrets;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each certificate and when it expires; exits with 1 if one has expired
    Status(Arguments),
    /// Issue the nodes' certificates again; the CAs do not change
    Renew(Arguments),
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    #[command(flatten)]
    nodes: NodeFilter,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// When one certificate expires.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CertificateExpiry<'a> {
    name: &'static str,
    /// `None` for a CA.
    node: Option<&'a NodeName>,
    not_after: String,
    days_left: i64,
    status: ValidityStatus,
}

impl<'a> CertificateExpiry<'a> {
    fn new(name: &'static str, node: Option<&'a NodeName>, certificate: &Certificate, now: OffsetDateTime) -> Self {
        Self {
            name,
            node,
            not_after: format_timestamp(certificate.not_after),
            days_left: (certificate.not_after - now).whole_days(),
            status: certificate.validity_at(now),
        }
    }
}

/// Runs `joinwright secrets status`.
pub fn status(arguments: &Arguments) -> Result<Exit> {
    let (_project, secrets) = open(arguments)?;
    let certificates = list_expiries(&secrets, |node| arguments.nodes.includes(node));

    let json = json!({"certificates": certificates});
    arguments
        .output
        .print_result(&with_schema_version(json), || format_expiry_table(&certificates))?;

    let any_expired = certificates
        .iter()
        .any(|certificate| certificate.status == ValidityStatus::Expired);
    Ok(if any_expired { Exit::Failed } else { Exit::Success })
}

/// Runs `joinwright secrets renew`.
pub fn renew(arguments: &Arguments) -> Result<Exit> {
    let (project, mut secrets) = open(arguments)?;
    secrets.renew_node_certificates(&project.cluster, |node| arguments.nodes.includes(node))?;
    let mut batch = Batch::default();
    secrets.store.add_to_batch(&mut batch)?;
    batch.commit()?;

    let certificates = list_expiries(&secrets, |node| arguments.nodes.includes(node));
    let (cas, renewed): (Vec<_>, Vec<_>) = certificates.iter().partition(|certificate| certificate.node.is_none());
    for ca in cas {
        // A certificate never outlives its CA, so a renewed certificate may expire sooner than the user expects.
        if renewed.iter().any(|certificate| certificate.not_after == ca.not_after) {
            print_stderr(&format!(
                "note: {} expires at {}, and so do the certificates that it signs.",
                ca.name, ca.not_after
            ));
        }
    }

    let json = json!({"changed": !renewed.is_empty(), "certificates": renewed});
    let text = format!(
        "Renewed {}. Run `joinwright render`, then deliver the bundles.\n",
        pluralise(renewed.len(), "certificate")
    );
    arguments.output.print_result(&with_schema_version(json), || text)?;
    Ok(Exit::Success)
}

/// A note for `render` to print, if any certificate has expired or soon will.
pub fn expiry_note(secrets: &Secrets) -> Option<String> {
    let every_node = |_: &NodeName| true;
    let expiring = list_expiries(secrets, every_node)
        .iter()
        .filter(|certificate| matches!(certificate.status, ValidityStatus::Expiring | ValidityStatus::Expired))
        .count();
    if expiring == 0 {
        return None;
    }
    Some(format!(
        "Expired, or about to expire: {}. See `joinwright secrets status`, and run `joinwright secrets renew`.",
        pluralise(expiring, "certificate")
    ))
}

/// Opens the cluster file and its secrets, and loads all certificates. Other joinwright commands in that folder wait
/// until the `Project` is dropped.
fn open(arguments: &Arguments) -> Result<(Project, Secrets)> {
    let project = arguments.project.open()?;
    arguments.nodes.validate(&project.cluster)?;
    let mut secrets = project.open_existing_secrets()?;
    // `lock` is the file cluster.lock, which does not exist before the first render.
    if let Some(lock) = &project.lock {
        secrets.load_node_certificates(&project.cluster, lock)?;
    }
    Ok((project, secrets))
}

/// Lists the CAs, and then the certificates of the selected nodes.
fn list_expiries(secrets: &Secrets, is_selected: impl Fn(&NodeName) -> bool) -> Vec<CertificateExpiry<'_>> {
    let now = OffsetDateTime::now_utc();
    let mut expiries = Vec::new();
    for (ca, authority) in &secrets.authorities {
        let no_node = None;
        expiries.push(CertificateExpiry::new(
            ca.file_stem(),
            no_node,
            &authority.certificate,
            now,
        ));
    }
    for ((node, purpose), issued) in &secrets.node_certificates {
        if is_selected(node) {
            expiries.push(CertificateExpiry::new(
                purpose.name(),
                Some(node),
                &issued.certificate,
                now,
            ));
        }
    }
    expiries
}

fn format_expiry_table(certificates: &[CertificateExpiry<'_>]) -> String {
    let mut rows = vec![["CERTIFICATE", "NODE", "EXPIRES", "DAYS LEFT", "STATUS"].map(String::from)];
    for certificate in certificates {
        rows.push([
            certificate.name.to_owned(),
            certificate.node.map_or("-", NodeName::as_str).to_owned(),
            certificate.not_after.clone(),
            certificate.days_left.to_string(),
            certificate.status.as_str().to_owned(),
        ]);
    }
    format_table(&rows)
}
