//! Formats summary.txt, the first file of a support bundle.

use joinwright_common::report_text;
use joinwright_common::x509::format_timestamp;
use joinwright_model::join;
use joinwright_model::report::Report;
use time::OffsetDateTime;

use super::PLAIN_TEXT;
use crate::bundle::Bundle;

const CONTENTS: &str = "\
report.txt, report.json   every check, as `joinwright-agent check` reports it
diagnosis.txt             the known messages in the logs of the last six hours
etcd-*.txt                etcd's members, and the snapshots on this host
versions/, host/          the programs' versions; memory, disks, services and processes
network/, firewall/       addresses, routes, listening ports, and firewall rules
config/                   the config files, at their paths on the host
journal/, pods/           the ends of the services' and the system pods' logs
Keys, tokens, passwords and Secrets are left out, or replaced by (hidden).
";

pub fn format(node: &str, report: Option<&Report>, gaps: &[String]) -> String {
    let host_name = nix::unistd::gethostname().unwrap_or_default();
    let mut text = format!(
        "Support bundle of {}, from {}, by joinwright-agent {}\n{node}\n\n== What is wrong\n",
        host_name.display(),
        format_timestamp(OffsetDateTime::now_utc()),
        env!("CARGO_PKG_VERSION"),
    );
    let verbose = false;
    text += &match report {
        Some(report) => report_text::format_report(report, verbose, PLAIN_TEXT),
        None => "The checks gave no report. Any output of theirs is in report.json.\n".to_owned(),
    };
    if !gaps.is_empty() {
        text += &format!("\n== Missing or incomplete\n{}\n", gaps.join("\n"));
    }
    text + "\n== Contents\n" + CONTENTS
}

pub fn describe_node() -> String {
    let bundle = match Bundle::read_installed() {
        Ok(Some(bundle)) => bundle,
        Ok(None) => return "joinwright has not configured this host.".to_owned(),
        Err(_) => return "/var/lib/joinwright/node.json cannot be read.".to_owned(),
    };
    let plan = &bundle.manifest.plan;
    format!(
        "Node {} ({}) of the cluster {}: Kubernetes {}, {} etcd, {}, bundle generation {}",
        plan.node.name,
        join(plan.node.roles.iter(), ", "),
        plan.cluster,
        plan.kubernetes.version,
        plan.etcd.mode,
        plan.network.cni.name,
        bundle.manifest.generation
    )
}
