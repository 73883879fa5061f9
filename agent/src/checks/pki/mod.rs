//! The certificates and keys on this host.

mod chain;
mod keys;
mod modes;
mod names;
mod unneeded;
mod usages;
mod validity;

pub const CHECKS: &[super::Check] = &[
    validity::CHECK,
    names::CHECK,
    usages::CHECK,
    keys::CHECK,
    chain::CHECK,
    modes::CHECK,
    unneeded::CHECK,
];

#[cfg(test)]
pub mod samples;

use joinwright_common::x509::Certificate;

use super::prelude::*;
use crate::facts::pki::Entry;

/// Judges each certificate that can be read. One that cannot is pki.validity's to report.
fn each(facts: &Facts, passed: &str, problem: impl Fn(&Entry, &Certificate) -> Option<Verdict>) -> Fact<Verdict> {
    let entries = facts.certificates()?;
    let readable: Vec<_> = entries
        .iter()
        .filter_map(|entry| Some((entry, entry.chain.as_ref().ok()?.first()?)))
        .collect();
    if entries.is_empty() {
        return Ok(Verdict::skip("the host has no certificates yet"));
    }
    let summary = format!("{}: {passed}", count(readable.len(), "certificate"));
    Ok(Verdict::pass(summary).unless(
        readable
            .into_iter()
            .filter_map(|(entry, certificate)| problem(entry, certificate)),
    ))
}

/// How to get a new one, which depends on who issued it.
fn reissue(entry: &Entry) -> String {
    let path = &entry.purpose.path;
    match path
        .strip_prefix("/etc/kubernetes/pki/")
        .and_then(|name| name.strip_suffix(".crt"))
    {
        _ if entry.purpose.is_authority => "Restore the cluster's CA from its secrets or a backup.".to_owned(),
        Some(name) => format!(
            "Move it and its key aside, and run `kubeadm init phase certs {}` with the cluster's config.",
            name.replace('/', "-")
        ),
        None if path.starts_with("/var/lib/kubelet") => "Reset the node and join it again.".to_owned(),
        None => "Run `joinwright secrets renew` and `joinwright render`, then deliver the new bundle.".to_owned(),
    }
}
